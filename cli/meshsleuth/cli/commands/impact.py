"""`meshsleuth impact`."""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import quote

import typer

from meshsleuth.cli.options import Json, with_diagnoser
from meshsleuth.cli.output import plots, terminal
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import Client
from meshsleuth.platforms.location import Location

if TYPE_CHECKING:
    from meshsleuth.contracts.api.impact import Impact, Plot

_MOST_PANELS = 40


@with_diagnoser
def impact(
    service: Annotated[str | None, typer.Option(help="Whose metric to judge.")] = None,
    metric: Annotated[str | None, typer.Option(help="Such as latency_p95_ms.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When it changed, in RFC 3339.")
    ] = None,
    before: Annotated[
        str | None, typer.Option(help="The baseline's length. By default, 5m.")
    ] = None,
    after: Annotated[str | None, typer.Option(help="The length to judge. By default, 5m.")] = None,
    fault: Annotated[str | None, typer.Option(metavar="ID", help="A fault's blast radius.")] = None,
    csv: Annotated[Path | None, typer.Option(help="A file of values.")] = None,
    start_index: Annotated[
        int | None, typer.Option(min=0, help="Its first affected row, from 0.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="Its column to judge.")] = None,
    control: Annotated[
        list[str] | None, typer.Option(help="An unaffected column, or SERVICE:METRIC.")
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="Its decimal mark.")] = None,
    out: plots.PlotFile = None,
    *,
    where: Location,
    as_json: Json = False,
) -> None:
    """Say what a fault or a deploy did, against what would have happened anyway.

    Example: meshsleuth impact --service web --metric latency_p95_ms --at 2030-01-31T12:00:00Z
    """
    ways = [
        way
        for way in ((service, metric, at), (fault,), (csv, start_index))
        if way.count(None) < len(way)
    ]
    if len(ways) != 1 or None in ways[0]:
        raise UserError(
            "Give --service, --metric and --at; or --fault; or --csv and --start-index."
        )
    plots.check(out)
    if fault:
        report_fault(where.connect(), fault, before, out, as_json)
        return
    from meshsleuth.contracts.api.impact import MetricImpact, Plot

    if csv and start_index is not None:
        from meshsleuth.cli.csv_input import read_columns
        from meshsleuth.diagnoser.impact.analysis import analyse

        title, (values, *controls), unit, timeline = read_columns(
            csv, column, control or [], decimal
        )
        if start_index > (rows := len(timeline.positions)):
            raise UserError(f"--start-index: {csv} has only {rows} rows of values.")
        start = [*timeline.positions, len(values)][start_index]
        analysis = analyse(values, start, controls)
        notes = [*analysis.impact.notes, *filter(None, [timeline.note])]
        result: Impact = replace(analysis.impact, notes=notes)
        shown, rate_change = asdict(result) | {"unit": unit or None}, None
        title += f" ({unit})" if unit else ""
        plot: Plot | None = Plot(values=list(values), start_index=start, path=analysis.path)
    else:
        query = {"service": service, "metric": metric, "at": at, "before": before, "after": after}
        result = live = where.connect().get(
            "/api/v1/impact", MetricImpact, **query, control=control, plot=bool(out)
        )
        title, plot, rate_change = f"{service} {metric}", live.plot, live.request_rate_change
        shown = {name: value for name, value in vars(live).items() if name != "plot"}
    if out and plot:
        plots.write(out, [_panel(f"{title}: {result.verdict}", plot)])
    terminal.print_json(shown) if as_json else _print_one(title, result, rate_change)


def report_fault(
    client: Client, fault: str, before: str | None, out: Path | None, as_json: bool
) -> None:
    from meshsleuth.contracts.api.impact import BlastRadius

    path = f"/api/v1/faults/{quote(fault, safe='')}/impact"
    blast = client.get(path, BlastRadius, before=before, plot=bool(out))
    rows = blast.items
    hit = [row for row in rows if row.verdict == "impact"]
    if out:
        drawn = (hit or rows)[:_MOST_PANELS]
        plots.write(out, [_panel(f"{r.service} {r.metric}", r.plot) for r in drawn if r.plot])
        blast.items = [replace(row, plot=None) for row in rows]
    if as_json:
        terminal.print_model(blast)
        return
    tested = sum(row.verdict != "no_data" for row in rows)
    if not tested:
        cause = rows[0].notes[0] if rows else "No service has samples from that time."
        terminal.print_result(f"no_data: {cause}")
        return
    terminal.print_result(
        f"Fault {fault} changed {len(hit)} of {tested} metrics, at a false-discovery rate of 5%."
    )
    figures = ["predicted>", "observed>", "effect>", "95% interval>", "q>", "requests>"]
    cells = [
        (
            *(r.service, r.metric, _number(r.predicted), _number(r.observed)),
            *(*_effect(r), f"{r.q_value:.3f}", _share(r.request_rate_change)),
        )
        for r in hit
    ]
    if cells:
        table = terminal.table(["service", "metric", *figures], cells)
        terminal.console().print("", table, sep="\n")


def _number(value: float | None) -> str | None:
    return None if value is None else terminal.number(value)


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:+,.0%}" if abs(value) >= 0.1 else f"{value:+.1%}"


def _effect(result: Impact) -> tuple[str | None, str]:
    effect, interval, spell = result.relative_effect, result.relative_interval, _share
    if effect is None:
        effect, interval, spell = result.absolute_effect, result.absolute_interval, _number
    return spell(effect), " to ".join(str(spell(end)) for end in interval or ())


def _print_one(title: str, result: Impact, rate_change: float | None) -> None:
    terminal.print_result(f"{result.verdict}: {title}")
    if result.p_value is not None:
        observed, predicted = (
            _number(result.observed),
            _number(result.predicted),
        )
        effect, interval = _effect(result)
        terminal.print_result(
            f"Observed {observed}, predicted {predicted}: {effect} (95% interval {interval})."
        )
        terminal.print_result(f"Two-sided p = {result.p_value:.2g}.")
    if change := _share(rate_change):
        terminal.print_result(f"The request rate changed by {change}.")
    for note in result.notes:
        terminal.print_result(note)


def _panel(title: str, plot: Plot) -> str:
    before: list[float | None] = [None] * plot.start_index
    low, middle, high = ([*before, *(point[n] for point in plot.path)] for n in range(3))
    series = [("observed", plot.values), ("predicted", middle)]
    return plots.lines(title, series, "samples", band=(low, high), mark=plot.start_index)
