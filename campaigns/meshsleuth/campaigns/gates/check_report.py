"""The result of `meshsleuth check` as a report."""

import shlex
from collections.abc import Iterator

from meshsleuth.campaigns.gates.check_verdict import CheckResult
from meshsleuth.campaigns.reports.diagnosis import diagnosis_blocks, evidence_lines
from meshsleuth.campaigns.reports.report import Block, Case, Heading, Report

_NAME = "meshsleuth check"


def report_of(result: CheckResult, flags: str) -> Report:
    blocks, cases = list(_blocks(result, flags)), list(_cases(result, flags))
    return Report(_NAME, result.start, blocks, cases, result)


def notes_on(result: CheckResult) -> Iterator[str]:
    """Say what the verdict leaves aside."""
    for finding in result.findings:
        if finding.accepted:
            yield f"Accepted: {finding.name}. {finding.accepted}"
    if gaps := result.left_out:
        total_s = sum((gap.end - gap.start).total_seconds() for gap in gaps)
        faults = "a fault" if len(gaps) == 1 else f"{len(gaps):,} faults"
        yield f"Left out: {total_s:.1f} s, in which tests had injected {faults} on purpose."


def _blocks(result: CheckResult, flags: str) -> Iterator[Block]:
    yield Heading(1, f"{_NAME}: {result.status.replace('_', ' ')}")
    yield result.summary
    yield f"Command: {shlex.join(result.command.arguments)}"
    yield f"It ran from {result.start:%Y-%m-%d %H:%M:%S} UTC, for {_seconds(result):.1f} s."
    yield from notes_on(result)
    if result.diagnosis:
        yield from diagnosis_blocks(result.diagnosis, flags)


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
            [finding.why, *evidence_lines(entry, flags)],
        )


def _seconds(result: CheckResult) -> float:
    return (result.end - result.start).total_seconds()
