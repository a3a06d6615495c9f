"""The result of `meshsleuth check` as a report."""

import shlex
from collections.abc import Iterator

from meshsleuth.campaigns.gates.check_verdict import CheckResult
from meshsleuth.campaigns.reports.diagnosis import evidence_blocks, suspect_sections, whole_ranking
from meshsleuth.campaigns.reports.incident import timeline_section
from meshsleuth.campaigns.reports.plots import Tone
from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    Case,
    Conclusion,
    Fact,
    Facts,
    Report,
    Section,
)
from meshsleuth.campaigns.reports.units import period
from meshsleuth.contracts.api.timeline import Timeline

_NAME = "meshsleuth check"
_TONES: dict[str, Tone] = {"healthy": "good", "no_data": "warn"}


def report_of(result: CheckResult, flags: str, timeline: Timeline | None = None) -> Report:
    blocks, cases = list(_blocks(result, flags, timeline)), list(_cases(result, flags))
    context = [timeline.project if timeline else None, period(result.start, result.end)]
    return Report(_NAME, result.start, blocks, cases, result, context)


def notes_on(result: CheckResult) -> Iterator[str]:
    """Say what the verdict leaves aside."""
    for finding in result.findings:
        if finding.accepted:
            yield f"Accepted: {finding.name}. {finding.accepted}"
    if gaps := result.left_out:
        total_s = sum((gap.end - gap.start).total_seconds() for gap in gaps)
        faults = "a fault" if len(gaps) == 1 else f"{len(gaps):,} faults"
        yield f"Left out: {total_s:.1f} s, in which tests had injected {faults} on purpose."


def _blocks(result: CheckResult, flags: str, timeline: Timeline | None) -> Iterator[Block]:
    ranking, status = result.diagnosis, Badge(result.status, _TONES.get(result.status, "bad"))
    figures = {}
    if totals := ranking and ranking.transactions:
        figures = {"Passed transactions": f"{totals.passed:,}", "Failed": f"{totals.failed:,}"}
    yield Conclusion(status, result.summary, figures)
    if ranking:
        new = {one.why for one in result.findings if not one.accepted}
        yield from suspect_sections(ranking, flags, {one.why for one in result.findings} - new)
    if ranking and timeline:
        yield timeline_section(timeline, ranking)
    facts = [
        Fact("Command", shlex.join(result.command.arguments), is_code=True),
        Fact("Took", f"{_seconds(result):.1f} s"),
    ]
    yield Section("What was checked", [Facts(facts), *notes_on(result)])
    if ranking:
        yield from whole_ranking(ranking)


def _cases(result: CheckResult, flags: str) -> Iterator[Case]:
    problem, ranking = result.command.problem, result.diagnosis
    yield Case(
        "the command succeeds",
        "failed" if problem else "passed",
        "command_failed",
        problem or "",
        [shlex.join(result.command.arguments)],
        _seconds(result),
    )
    is_decided = not result.blind_spot or any(not one.accepted for one in result.findings)
    yield Case(
        "the stack can be judged",
        "passed" if is_decided else "error",
        "no_data",
        result.blind_spot or "",
        [*([ranking.summary] if ranking else []), *notes_on(result)],
    )
    for finding in result.findings:
        entries = ranking.ranking if ranking else []
        entry = next(e for e in entries if (e.service, e.why) == (finding.service, finding.why))
        yield Case(
            finding.name,
            "skipped" if finding.accepted else "failed",
            finding.kind,
            finding.accepted or finding.why,
            evidence_blocks(entry, flags),
        )


def _seconds(result: CheckResult) -> float:
    return (result.end - result.start).total_seconds()
