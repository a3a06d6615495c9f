"""The result of `meshsleuth explore` as a report."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from meshsleuth.campaigns.explore.results import Dependency, Exploration, FindingDetail
from meshsleuth.campaigns.reports.diagnosis import diagnosis_blocks, example_line
from meshsleuth.campaigns.reports.report import Block, Case, Heading, Report, Table
from meshsleuth.common.wording import counted

_NAME = "meshsleuth explore"
_HEADINGS = ["caller", "call", "dependency", "time-out", "attempts", "findings"]


def report_of(result: Exploration, flags: str) -> Report:
    blocks: list[Block] = [
        Heading(1, f"{_NAME}: {result.status.replace('_', ' ')}"),
        result.summary,
        f"It ran from {result.started_at:%Y-%m-%d %H:%M:%S} UTC, for {result.duration_s:.0f} s.",
        *(diagnosis_blocks(result.diagnosis, flags) if result.diagnosis else ()),
        *finding_blocks(result, flags),
        *dependency_blocks(result),
    ]
    return Report(_NAME, result.started_at, blocks, list(_cases(result, flags)), result)


def finding_blocks(result: Exploration, flags: str) -> Iterator[Block]:
    """One mistake shows under each entry operation that makes the call, and is told once."""
    same: dict[tuple[str, str | None], list[tuple[Dependency, FindingDetail]]] = {}
    for row in result.dependencies:
        for detail in row.details:
            title = f"{detail.kind}: {row.caller} -> {row.callee}"
            same.setdefault((title, detail.accepted), []).append((row, detail))
    if same:
        yield Heading(2, "Findings")
    for (title, accepted), found in sorted(same.items(), key=lambda item: item[0][1] is not None):
        yield Heading(3, title)
        yield found[0][1].text
        yield f"Under {', '.join(str(row.entry) for row, _ in found)}."
        if accepted is not None:
            yield f"Accepted. {accepted}"
        yield example_line(found[0][1].examples[0], flags)


def dependency_blocks(result: Exploration) -> Iterator[Block]:
    for entry, grouped in groupby(result.dependencies, key=lambda row: row.entry):
        rows = list(grouped)
        yield Heading(2, str(entry))
        yield Table(_HEADINGS, [_cells(row) for row in rows])
        yield from (f"{row.callee}: {remark}" for row in rows if (remark := _remark(row)))
    if result.circuit_breakers:
        yield Heading(2, "Circuit breakers")
    for breaker in result.circuit_breakers:
        yield (
            f"{breaker.caller} stopped calling {breaker.callee} "
            f"{counted(breaker.times_opened, 'time')}, for up to {breaker.longest_open_s:g} s. "
            "The trials that this disturbed were not counted."
            f"{'' if breaker.closed_again else ' The calls had not begun again by the end.'}"
        )
    if result.dependencies and result.not_reached:
        yield Heading(2, "Not reached by the workload")
        for service, some in groupby(result.not_reached, key=lambda one: one.service):
            yield f"{service}: {', '.join(one.operation or 'no call at all' for one in some)}"


def _cells(row: Dependency) -> list[str]:
    timeout = "none" if "no_timeout" in row.findings else "-"
    return [
        row.caller,
        str(row.callee),
        f"{row.dependency}, response changed" if row.response_changed else row.dependency,
        timeout if row.timeout_ms is None else f"{row.timeout_ms:,.0f} ms",
        str(row.attempts or "-"),
        ", ".join(row.findings),
    ]


def _remark(row: Dependency) -> str:
    untried = ", ".join(kind.replace("_", " ") for kind in row.untried)
    sentences = (
        f"It is called when {row.fallback_for} fails." if row.fallback_for else None,
        row.response_change and f"Without it the response changes: {row.response_change}.",
        untried and f"Not decided: {untried}.",
        row.note,
    )
    return " ".join(filter(None, sentences))


def _cases(result: Exploration, flags: str) -> Iterator[Case]:
    """One for each row, under a name that stays the same from run to run."""
    yield Case(
        "the exploration is complete",
        "error" if result.status == "no_data" else "passed",
        "no_data",
        result.problem or "",
        [result.diagnosis.summary] if result.diagnosis else [],
        result.duration_s,
    )
    for row in result.dependencies:
        name, details = f"{row.entry}: {row.caller} -> {row.callee}", _details(row, flags)
        if new := [one for one in row.details if one.accepted is None]:
            yield Case(name, "failed", new[0].kind, new[0].text, details)
        elif row.details:
            yield Case(name, "skipped", row.details[0].kind, row.details[0].accepted or "", details)
        elif row.dependency == "unknown":
            yield Case(name, "skipped", "unknown", _remark(row), details)
        else:
            yield Case(name, "passed", details=details)


def _details(row: Dependency, flags: str) -> Sequence[Block]:
    lines = [
        line
        for detail in row.details
        for line in (detail.text, example_line(detail.examples[0], flags))
    ]
    return [Table(_HEADINGS, [_cells(row)]), *filter(None, [_remark(row)]), *lines]
