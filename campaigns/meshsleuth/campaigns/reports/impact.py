"""The reports of `meshsleuth impact`: of one series, and of a fault on every metric."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from meshsleuth.campaigns.reports.plots import Band, Line, LinePlot, Mark, Point, Tone
from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    Case,
    Cell,
    Conclusion,
    Folded,
    Outcome,
    Plots,
    Report,
    Section,
    Table,
)
from meshsleuth.campaigns.reports.units import Unit, period, relative, title_of, unit_of
from meshsleuth.common.wording import counted, moment
from meshsleuth.contracts.api.impact import BlastRadius, BlastRow, Impact, Plot

_NAME = "meshsleuth impact"
_TONES: dict[str, Tone] = {"impact": "bad", "no_impact": "good", "no_data": "warn"}
_OUTCOMES: dict[str, Outcome] = {"impact": "failed", "no_impact": "passed", "no_data": "error"}
_PERCENTILES = {"latency_p50_ms": "p50", "latency_p95_ms": "p95", "latency_p99_ms": "p99"}
_LATENCY = "Latency"
_FIRST = (title_of("error_share"), _LATENCY, title_of("requests_per_s"))
"""What users feel comes before what a service uses."""
_SHOWN_ROWS, _MOST_PLOTS = 10, 6
"""For each kind of metric."""


class Series(NamedTuple):
    """The one series that was judged."""

    name: str
    unit: Unit
    plot: Plot | None
    changed_at: datetime | None = None
    """A file's values have none, and are plotted by their rows."""
    request_rate_change: float | None = None


def series_report(series: Series, result: Impact, data: object, stack: str | None) -> Report:
    unit, at = series.unit, series.changed_at
    lines = [*result.notes]
    if result.observed is None or result.predicted is None or result.p_value is None:
        text = f"{series.name} cannot be judged."
    else:
        text = f"{series.name} {_change_in_words(result, unit)}."
        interval = f"{_interval(result, unit)} {unit.name}".rstrip()
        lines[:0] = [
            f"Observed {unit.amount(result.observed)}, predicted {unit.amount(result.predicted)}.",
            f"The effect's 95% interval is {interval}. Two-sided p = {result.p_value:.2g}.",
        ]
    if change := relative(series.request_rate_change):
        lines.append(f"The request rate changed by {change}.")
    plots = [_plot(series.name, unit, series.plot, at)] if series.plot else []
    blocks: list[Block] = [
        Conclusion(Badge(result.verdict, _TONES[result.verdict]), text),
        Section("Observed against predicted", [Plots(plots), *lines]),
    ]
    case = Case(series.name, _OUTCOMES[result.verdict], result.verdict, text, lines)
    context = [stack, f"a change at {moment(at)}" if at else None]
    return Report(_NAME, at or datetime.now(UTC), blocks, [case], data, context)


def fault_report(blast: BlastRadius, data: object, about: Sequence[str | None]) -> Report:
    """`about` names the stack and says what the fault was."""
    tested = [row for row in blast.items if row.verdict != "no_data"]
    hit = [row for row in tested if row.verdict == "impact"]
    verdict = "impact" if hit else "no_impact" if tested else "no_data"
    text = _summary(blast, tested, hit)
    figures = {"Metrics changed": f"{len(hit):,} of {len(tested):,}"} if hit else {}
    blocks: list[Block] = [
        Conclusion(Badge(verdict, _TONES[verdict]), text, figures),
        *effect_sections(hit, blast.start),
    ]
    if not hit and (closest := [*_fault_plots(_likeliest(tested), blast.start)]):
        blocks.append(Section("The metrics that came closest to a change", [Plots(closest)]))
    if quiet := [row for row in tested if row.verdict == "no_impact"]:
        blocks.append(_quiet(quiet))
    cases = [
        Case(f"{row.service} {row.metric}", _OUTCOMES[row.verdict], row.verdict, _in_words(row))
        for row in tested
    ]
    context = [*about, period(blast.start, blast.end)]
    cases = cases or [Case("enough samples", "error", "no_data", text)]
    return Report(_NAME, blast.start, blocks, cases, data, context)


def effect_sections(hit: Sequence[BlastRow], start: datetime | None = None) -> Iterator[Section]:
    """One for each kind of metric, so that each column has one unit. The largest effects lead."""
    for title, rows in _by_kind(hit).items():
        unit = unit_of(rows[0].metric, (v for row in rows for v in (row.predicted, row.observed)))
        shown, rest = rows[:_SHOWN_ROWS], rows[_SHOWN_ROWS:]
        blocks: list[Block] = [_table(shown, unit, hit)]
        if rest:
            summary = f"It changed less in {counted(len(rest), 'more service')}."
            blocks.append(Folded(summary, [_table(rest, unit, hit)]))
        if start:
            blocks.append(Plots([*_fault_plots(rows, start)]))
        yield Section(unit.after(title), blocks)


def _by_kind(hit: Sequence[BlastRow]) -> dict[str, list[BlastRow]]:
    kinds: dict[str, dict[str, list[BlastRow]]] = {title: {} for title in _FIRST}
    for row in hit:
        title = _LATENCY if row.metric in _PERCENTILES else title_of(row.metric)
        kinds.setdefault(title, {}).setdefault(row.service, []).append(row)
    return {
        title: sorted(map(_representative, services.values()), key=_size, reverse=True)
        for title, services in kinds.items()
        if services
    }


def _representative(rows: Sequence[BlastRow]) -> BlastRow:
    """Of one service's latencies, take the lowest percentile that shows most of the change.

    If every request is slower, that is the median. If only a few are, it is the tail.
    """
    largest = max(map(_size, rows))
    return min((row for row in rows if 2 * _size(row) >= largest), key=lambda row: row.metric)


def _size(row: Impact) -> float:
    return abs(row.absolute_effect or 0)


def _table(rows: Sequence[BlastRow], unit: Unit, hit: Sequence[BlastRow]) -> Table:
    def cells(row: BlastRow) -> list[Cell]:
        percentile = _PERCENTILES.get(row.metric)
        others = (_PERCENTILES.get(one.metric) for one in hit if one.service == row.service)
        if percentile and (also := [one for one in others if one and one != percentile]):
            percentile += f" (also {', '.join(also)})"
        is_traffic = row.metric == "requests_per_s"
        return [
            *(row.service, percentile, unit.figure(row.predicted), unit.figure(row.observed)),
            *(unit.figure(row.absolute_effect, signed=True), _interval(row, unit)),
            relative(row.relative_effect),
            None if is_traffic else relative(row.request_rate_change),
        ]

    figures = ["predicted>", "observed>", "effect>", "95% interval>", "relative>", "traffic>"]
    return Table(["service", "percentile", *figures], [*map(cells, rows)]).without_empty_columns()


def _interval(result: Impact, unit: Unit) -> str | None:
    ends = (unit.figure(end, signed=True) for end in result.absolute_interval or ())
    return " to ".join(filter(None, ends)) or None


def _change_in_words(result: Impact, unit: Unit) -> str:
    if result.verdict != "impact" or result.absolute_effect is None:
        return "did not change by more than chance would"
    share = relative(result.relative_effect)
    way = "rose" if result.absolute_effect > 0 else "fell"
    # A difference of two percentages is no percentage of the first.
    unit = unit._replace(name="percentage points") if unit.name == "%" else unit
    return f"{way} by {unit.amount(_size(result))}{f' ({share})' if share else ''}"


def _in_words(row: BlastRow) -> str:
    unit = unit_of(row.metric, [row.absolute_effect])
    return f"{title_of(row.metric)} of {row.service} {_change_in_words(row, unit)}."


def _summary(blast: BlastRadius, tested: Sequence[BlastRow], hit: Sequence[BlastRow]) -> str:
    if not tested:
        notes = (note for row in blast.items for note in row.notes)
        return next(notes, "No service has samples from that time.")
    if not hit:
        return f"Fault {blast.fault} changed none of {counted(len(tested), 'metric')}."
    worst = next(iter(_by_kind(hit).values()))[0]
    changed, services = (len({row.service for row in rows}) for rows in (hit, tested))
    share = f"{changed:,} of {counted(services, 'service')}"
    return f"Fault {blast.fault} changed {share}. {_in_words(worst)}"


def _quiet(rows: Sequence[BlastRow]) -> Folded:
    metrics: dict[str, list[str]] = {}
    for row in rows:
        metrics.setdefault(row.service, []).append(row.metric)
    table = Table(["service", "unchanged"], [[s, ", ".join(m)] for s, m in metrics.items()])
    summary = f"{counted(len(rows), 'metric')} did not change, at a false-discovery rate of 5%."
    return Folded(summary, [table])


def _likeliest(rows: Sequence[BlastRow]) -> list[BlastRow]:
    return sorted(rows, key=lambda row: math.inf if row.p_value is None else row.p_value)


def _fault_plots(rows: Sequence[BlastRow], start: datetime) -> Iterator[LinePlot]:
    for row in rows[:_MOST_PLOTS]:
        if row.plot:
            unit = unit_of(row.metric, row.plot.values)
            yield _plot(f"{row.service}: {title_of(row.metric)}", unit, row.plot, start)


def _plot(title: str, unit: Unit, plot: Plot, changed_at: datetime | None) -> LinePlot:
    """Live values are a second apart, and the one at `start_index` is of the change's second."""
    first = 0
    if changed_at:
        first = int((changed_at - timedelta(seconds=plot.start_index)).timestamp())
    start = first + plot.start_index

    def predicted(part: int) -> list[Point]:
        return [(x, point[part]) for x, point in enumerate(plot.path, start)]

    lines = [Line("observed", [*enumerate(plot.values, first)], "accent")]
    band = Band("95% interval", predicted(0), predicted(2)) if plot.path else None
    if plot.path:
        lines.append(Line("predicted", predicted(1), "plain", is_dashed=True))
    marks = [Mark(start, "change", "fault")]
    x_title = None if changed_at else "row of the file"
    return LinePlot(title, unit, lines, x_title, band, marks, from_zero=False)
