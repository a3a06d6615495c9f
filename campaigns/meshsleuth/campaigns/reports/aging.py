"""The report of `meshsleuth aging`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, cycle

from meshsleuth.campaigns.reports.plots import Bar, BarPlot, Line, LinePlot, Plot, Tone
from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    Case,
    Cell,
    Conclusion,
    Folded,
    Notice,
    Outcome,
    Plots,
    Report,
    Section,
    Table,
)
from meshsleuth.campaigns.reports.units import Unit, title_of, unit_of
from meshsleuth.common.wording import counted, moment, some_of
from meshsleuth.contracts.run_files import RunFile
from meshsleuth.diagnoser.aging.growth import curve_of, duration_s
from meshsleuth.diagnoser.aging.result import Aging, Row

_TONES: dict[str, Tone] = {"aging": "bad", "no_data": "warn", "no_aging": "good"}
_OUTCOMES: dict[str, Outcome] = {"aging": "failed", "no_data": "error", "no_aging": "passed"}
_GOOD_TONES: tuple[Tone, ...] = ("accent", "plain")
_KEY = (
    "The excess is the growth beyond that of the good builds. "
    "D is the relative difference between two builds at the end of a run."
)
_MOST_PLOTTED, _PLOTTED_IF_QUIET, _PLOTTED_RUNS = 12, 2, 5


def report_of(result: Aging, builds: Sequence[RunFile]) -> Report:
    """`builds` are the candidate and then the good ones."""
    rows = sorted(result.rows, key=_closeness, reverse=True)
    aging, undecided, quiet = ([r for r in rows if r.verdict == one] for one in _TONES)
    figures = {"Metrics that age": f"{len(aging):,} of {len(rows):,}"} if aging else {}
    blocks: list[Block] = [
        Conclusion(Badge(result.verdict, _TONES[result.verdict]), result.summary, figures),
        *map(Notice, result.warnings),
    ]
    if aging:
        plots = _plots(aging[:_MOST_PLOTTED], builds)
        blocks.append(Section("Growing", [*_tables(aging), *_forecasts(aging), _KEY, plots]))
    if undecided:
        parts: list[Block] = [
            *_tables(undecided),
            *_doubts(undecided),
            _plots(undecided[:_MOST_PLOTTED], builds),
        ]
        is_aside = result.verdict != "no_data"
        summary = f"{counted(len(undecided), 'metric')} could not be judged."
        blocks.append(Folded(summary, parts) if is_aside else Section("Not decided", parts))
    if quiet and result.verdict == "no_aging":
        closest = _plots(quiet[:_PLOTTED_IF_QUIET], builds)
        blocks.append(Section("The metrics that came closest to a leak", [closest]))
    if quiet:
        blocks.append(Folded(f"{counted(len(quiet), 'metric')} did not age.", [*_tables(quiet)]))
    now = datetime.now(UTC)
    context = [f"against {' and '.join(result.good)}", _length(builds), moment(now)]
    name = f"meshsleuth aging {result.candidate}"
    return Report(name, now, blocks, [*map(_case, result.rows)], result, context)


def _is_by_request(row: Row) -> bool:
    return row.excess_per_request is not None


def _rates(row: Row) -> tuple[float | None, ...]:
    """The excess, the smallest that the runs could show, and the size that matters."""
    if _is_by_request(row):
        return row.excess_per_request, row.detectable_per_request, row.matters_per_request
    return row.excess_per_s, row.detectable_per_s, row.matters_per_s


def _closeness(row: Row) -> float:
    excess, _, matters = _rates(row)
    return excess / matters if excess and matters else 0


def _unit_of_growth(row: Row) -> Unit:
    if row.metric.endswith("_bytes"):
        return Unit("bytes a request" if _is_by_request(row) else "bytes a second")
    return Unit("in 1,000 requests", 1 / 1000) if _is_by_request(row) else Unit("an hour", 1 / 3600)


def _tables(rows: Sequence[Row]) -> Iterator[Table]:
    """One for each unit."""
    by_unit: dict[Unit, list[list[Cell]]] = {}
    for row in rows:
        if _rates(row)[0] is not None:
            unit = _unit_of_growth(row)
            ds = (None if d is None else f"{d:.3f}" for d in (row.d_candidate, row.d_good))
            cells: list[Cell] = [row.service, row.metric, *map(unit.figure, _rates(row)), *ds]
            by_unit.setdefault(unit, []).append(cells)
    for unit, lines in by_unit.items():
        figures = [f"{unit.after('excess')}>", "could show>", "matters>", "D>", "D of good>"]
        yield Table(["service", "metric", *figures], lines)


def _forecasts(rows: Sequence[Row]) -> Iterator[str]:
    soonest: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row.requests_until_full or row.seconds_until_full or 0):
        if row.requests_until_full or row.seconds_until_full:
            soonest.setdefault(row.service, row)
    for row in soonest.values():
        left = [f"{row.requests_until_full:,.0f} more requests"] if row.requests_until_full else []
        if row.seconds_until_full:
            left.append(f"{row.seconds_until_full / 3600:,.1f} hours at this pace")
        yield f"{row.service} would run out of memory after {', or '.join(left)}."


def _doubts(rows: Sequence[Row]) -> Iterator[str]:
    """Rows with figures are in a table, and the summary names the length that they all need."""
    names: dict[str, list[str]] = {}
    for row in rows:
        if _rates(row)[0] is None:
            names.setdefault(row.why, []).append(f"{row.service} {row.metric}")
    for why, alike in names.items():
        yield f"{some_of(alike)}: {why}"


def _plots(rows: Sequence[Row], builds: Sequence[RunFile]) -> Plots:
    plots: list[Plot] = []
    for row in rows:
        if row.traces:
            plots += [_growth_plot(row, builds), _difference_plot(row, builds)]
    return Plots(plots)


def _growth_plot(row: Row, builds: Sequence[RunFile]) -> LinePlot:
    lines = []
    tones = chain[Tone](["bad" if row.verdict == "aging" else "fault"], cycle(_GOOD_TONES))
    for build, tone in zip(builds, tones, strict=False):
        traces = [run.services[row.service] for run in build.runs if row.service in run.services]
        for trace in [one for one in traces if row.metric in one.metrics][:_PLOTTED_RUNS]:
            curve = curve_of(trace, row.metric, _is_by_request(row))
            points = [*zip(curve.progress.tolist(), curve.values.tolist(), strict=True)]
            lines.append(Line(build.build, points, tone, is_dashed=tone in _GOOD_TONES))
    unit = unit_of(row.metric, chain(*row.traces))
    x_title = "requests served in the run" if _is_by_request(row) else "seconds into the run"
    return LinePlot(f"{row.service}: {title_of(row.metric)}", unit, lines, x_title, from_zero=False)


def _difference_plot(row: Row, builds: Sequence[RunFile]) -> BarPlot:
    pairs = (f"{builds[a].build} against {builds[b].build}" for a, b in ((0, 1), (0, 2), (1, 2)))
    bars = [Bar(name, values, "plain") for name, values in zip(pairs, row.d_pairs, strict=True)]
    return BarPlot(f"{row.service}: D over all pairs of runs", Unit(), bars)


def _length(builds: Sequence[RunFile]) -> str | None:
    runs = [run for build in builds for run in build.runs]
    lengths_s = [max(map(duration_s, run.services.values()), default=0) for run in runs]
    return f"{counted(len(runs), 'run')} of at least {min(lengths_s):,.0f} s" if runs else None


def _case(row: Row) -> Case:
    is_aside = row.verdict == "no_data" and not row.can_block
    outcome: Outcome = "skipped" if is_aside else _OUTCOMES[row.verdict]
    details: list[Block] = [*_tables([row]), *_forecasts([row])]
    return Case(f"{row.service} {row.metric}", outcome, row.verdict, row.why, details)
