"""The report of `meshsleuth compare`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from meshsleuth.campaigns.reports.plots import Bar, BarPlot, Tone
from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    Case,
    Conclusion,
    Folded,
    Notice,
    Plots,
    Report,
    Section,
    Table,
)
from meshsleuth.campaigns.reports.units import Unit
from meshsleuth.common.wording import counted, moment
from meshsleuth.diagnoser.comparison.result import Change, ComparedOperation, Comparison

_TONES: dict[str, Tone] = {"regressed": "bad", "same": "good", "no_data": "warn"}
_MOST_PLOTS = 12


def report_of(result: Comparison) -> Report:
    now = datetime.now(UTC)
    figures = {
        "New regressions": f"{sum(map(_is_new, result.changes)):,}",
        "Operations compared": f"{len(result.compared):,}",
    }
    blocks: list[Block] = [
        Conclusion(Badge(result.verdict, _TONES[result.verdict]), result.summary, figures),
        *map(Notice, result.warnings),
    ]
    if result.changes:
        blocks.append(Section("Changes", [*map(_item, result.changes)]))
    if result.compared:
        blocks.append(Section("Calls and times", [*_operations(result)]))
    if result.not_compared:
        blocks.append(Section("Not compared", result.not_compared))
    name = f"meshsleuth compare {result.candidate}"
    context = [f"against {' and '.join(result.good)}", moment(now)]
    return Report(name, now, blocks, [*_cases(result)], result, context)


def _is_new(change: Change) -> bool:
    return change.regression and not change.accepted


def _item(change: Change) -> Section:
    if _is_new(change):
        badges = [Badge(change.kind, "bad")]
    else:
        badges = [Badge(change.kind), Badge("accepted" if change.accepted else "no regression")]
    return Section(f"{change.service} {change.operation or ''}".strip(), [_text(change)], badges)


def _text(change: Change) -> str:
    return f"{change.text} Accepted: {change.accepted}" if change.accepted else change.text


def _operations(result: Comparison) -> Iterator[Block]:
    quiet = {(one.service, one.operation): one for one in result.compared}
    places = ((change.service, change.operation or "") for change in result.changes)
    changed = [quiet.pop(place) for place in places if place in quiet]
    if changed:
        yield _table(changed)
        yield Plots([*_plots(result, changed)][:_MOST_PLOTS])
    if quiet:
        operations = counted(len(quiet), "other operation" if changed else "operation")
        yield Folded(
            f"{operations} had no change of {'their' if len(quiet) > 1 else 'its'} own.",
            [_table([*quiet.values()])],
        )


def _table(operations: Sequence[ComparedOperation]) -> Table:
    figures = ["calls>", "good calls>", "median (ms)>", "good median (ms)>"]
    rows = [
        [
            *(one.service, one.operation, f"{one.calls:,}", f"{one.good_calls:,}"),
            *(None if ms is None else f"{ms:,.1f}" for ms in (one.median_ms, one.good_median_ms)),
        ]
        for one in operations
    ]
    return Table(["service", "operation", *figures], rows)


def _plots(result: Comparison, changed: Sequence[ComparedOperation]) -> Iterator[BarPlot]:
    """Plot only the changes that are about time. Two times always differ a little."""
    timed = {(c.service, c.operation) for c in result.changes if c.kind in ("slow", "more_calls")}
    for one in changed:
        if (one.service, one.operation) in timed and one.median_ms and one.good_median_ms:
            bars = [
                Bar(" and ".join(result.good), [one.good_median_ms], "plain"),
                Bar(result.candidate, [one.median_ms], "bad"),
            ]
            yield BarPlot(f"{one.service} {one.operation}: median time", Unit("ms"), bars)


def _cases(result: Comparison) -> Iterator[Case]:
    """One for each operation, under a name that stays the same from run to run."""
    places: dict[tuple[str, str | None], list[Change]] = {
        (one.service, one.operation): [] for one in result.compared
    }
    for change in result.changes:
        places.setdefault((change.service, change.operation), []).append(change)
    for (service, operation), changes in places.items():
        name, details = f"{service} {operation or 'aging'}", [*map(_text, changes)]
        if new := [one for one in changes if _is_new(one)]:
            yield Case(name, "failed", new[0].kind, new[0].text, details)
        elif accepted := [one for one in changes if one.accepted]:
            yield Case(name, "skipped", accepted[0].kind, _text(accepted[0]), details)
        else:
            yield Case(name, "passed", details=details)
    if result.verdict == "no_data":
        yield Case("enough traffic", "error", "no_data", result.summary, result.not_compared)
