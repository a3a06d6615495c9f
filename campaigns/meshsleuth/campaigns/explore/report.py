"""The result of `meshsleuth explore` as a report."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import groupby

from meshsleuth.campaigns.reports.diagnosis import example_command, suspect_sections
from meshsleuth.campaigns.reports.plots import Tone
from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    Case,
    Cell,
    Conclusion,
    Folded,
    Grid,
    GridCell,
    Report,
    Section,
    Table,
)
from meshsleuth.campaigns.reports.units import period
from meshsleuth.common.wording import counted, some_of
from meshsleuth.contracts.api.exploration import Dependency, Exploration, FindingDetail

_NAME = "meshsleuth explore"
_HEADINGS = ["call", "caller", "dependency", "time-out (ms)>", "attempts>", "findings"]
_TONES: dict[str, Tone] = {"findings": "bad", "no_findings": "good", "no_data": "warn"}
_KINDS: dict[str, tuple[Tone, str]] = {
    "hard": ("warn", "the request fails without it"),
    "unknown": ("plain", "too few trials"),
    "soft": ("good", "the request succeeds without it"),
}
"""Of several calls to one service, the first of these kinds stands for them all."""


def report_of(result: Exploration, flags: str, stack: str | None = None) -> Report:
    rows, findings = result.dependencies, [*_findings(result, flags)]
    blocks: list[Block] = [Conclusion(Badge(result.status, _TONES[result.status]), result.summary)]
    if result.diagnosis:
        suspects = suspect_sections(result.diagnosis, flags)
        blocks.append(Section("With no fault", [result.diagnosis.summary, *suspects]))
    if findings:
        blocks.append(Section("Findings, by call", findings))
    if rows:
        blocks.append(Section("What each endpoint depends on", [_grid(rows), _every_call(rows)]))
    blocks += _gaps(result)
    end = result.started_at + timedelta(seconds=result.duration_s)
    context = [stack, period(result.started_at, end)]
    return Report(_NAME, result.started_at, blocks, list(_cases(result, flags)), result, context)


def _findings(result: Exploration, flags: str) -> Iterator[Section]:
    """One mistake shows under each entry operation that makes the call, and is told once."""
    same: dict[tuple[str, str, str | None], list[tuple[Dependency, FindingDetail]]] = {}
    for row in result.dependencies:
        for detail in row.details:
            key = f"{row.caller} -> {row.callee}", detail.kind, detail.accepted
            same.setdefault(key, []).append((row, detail))
    new_first = sorted(same.items(), key=lambda item: item[0][2] is not None)
    for (call, kind, accepted), found in new_first:
        entries, detail = [str(row.entry) for row, _ in found], found[0][1]
        blocks: list[Block] = [detail.text, f"Under {some_of(entries)}."]
        badges = [Badge(kind, "bad")]
        if accepted is not None:
            blocks.append(f"Accepted. {accepted}")
            badges = [Badge(kind), Badge("accepted")]
        yield Section(call, [*blocks, example_command(detail.examples[0], flags)], badges)


def _by_entry(rows: Sequence[Dependency]) -> dict[str, list[Dependency]]:
    """Those with a new finding come first."""
    entries: dict[str, list[Dependency]] = {}
    for row in rows:
        entries.setdefault(str(row.entry), []).append(row)
    return dict(sorted(entries.items(), key=lambda item: not any(map(_is_unsafe, item[1]))))


def _is_unsafe(row: Dependency) -> bool:
    return any(detail.accepted is None for detail in row.details)


def _grid(rows: Sequence[Dependency]) -> Grid:
    cells: dict[str, dict[str, GridCell]] = {}
    for entry, calls in _by_entry(rows).items():
        ordered = sorted(calls, key=lambda row: row.callee.service)
        by_service = groupby(ordered, key=lambda row: row.callee.service)
        cells[entry] = {service: _grid_cell([*some]) for service, some in by_service}
    legend = [GridCell(Badge(kind, tone), meaning) for kind, (tone, meaning) in _KINDS.items()]
    legend = [one for one in legend if any(row.dependency == one.badge.text for row in rows)]
    if any(map(_is_unsafe, rows)):
        legend.append(GridCell(Badge("!", "bad"), "red: a call to it has a new finding"))
    lines: list[list[Cell]] = [
        [
            entry,
            *(", ".join(s for s, c in row.items() if c.badge.text == k) or None for k in _KINDS),
        ]
        for entry, row in cells.items()
    ]
    table = Table(["endpoint", "fails without", "undecided", "copes without"], lines)
    unsafe = {row.callee.service for row in rows if _is_unsafe(row)}
    columns = [*sorted(unsafe), *sorted({row.callee.service for row in rows} - unsafe)]
    return Grid("endpoint", columns, cells, legend, table.without_empty_columns())


def _grid_cell(calls: Sequence[Dependency]) -> GridCell:
    kind = next(kind for kind in _KINDS if any(row.dependency == kind for row in calls))
    hint = "; ".join(f"{r.callee}: {', '.join([r.dependency, *r.findings])}" for r in calls)
    return GridCell(Badge(kind, "bad" if any(map(_is_unsafe, calls)) else _KINDS[kind][0]), hint)


def _every_call(rows: Sequence[Dependency]) -> Folded:
    sections = []
    for entry, calls in _by_entry(rows).items():
        table = Table(_HEADINGS, [*map(_cells, sorted(calls, key=lambda row: not row.findings))])
        remarks = (f"{row.callee}: {remark}" for row in calls if (remark := _remark(row)))
        sections.append(Section(entry, [table, *remarks]))
    return Folded(f"The time-outs and attempts of {counted(len(rows), 'call')}.", sections)


def _gaps(result: Exploration) -> Iterator[Section]:
    breakers = [
        f"{breaker.caller} stopped calling {breaker.callee} "
        f"{counted(breaker.times_opened, 'time')}, for up to {breaker.longest_open_s:g} s. "
        "The trials that this disturbed were not counted."
        f"{'' if breaker.closed_again else ' The calls had not begun again by the end.'}"
        for breaker in result.circuit_breakers
    ]
    if breakers:
        yield Section("Circuit breakers", breakers)
    unreached = [
        f"{service}: {', '.join(one.operation or 'no call at all' for one in some)}"
        for service, some in groupby(result.not_reached, key=lambda one: one.service)
    ]
    if result.dependencies and unreached:
        yield Section("Not reached by the workload", unreached)


def _cells(row: Dependency) -> list[Cell]:
    timeout = "none" if "no_timeout" in row.findings else None
    kind = f"{row.dependency}, response changed" if row.response_changed else row.dependency
    return [
        str(row.callee),
        row.caller,
        Badge(kind, _KINDS[row.dependency][0]),
        timeout if row.timeout_ms is None else f"{row.timeout_ms:,.0f}",
        str(row.attempts) if row.attempts else None,
        ", ".join(row.findings) or None,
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
    lines: list[Block] = [
        line
        for detail in row.details
        for line in (detail.text, example_command(detail.examples[0], flags))
    ]
    return [Table(_HEADINGS, [_cells(row)]), *filter(None, [_remark(row)]), *lines]
