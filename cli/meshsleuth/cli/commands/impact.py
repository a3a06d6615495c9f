"""`meshsleuth impact`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

import typer

from meshsleuth.cli.options import Json, Project, Url, connect
from meshsleuth.cli.output import plots, terminal
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import Client

_MOST_PANELS = 40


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
    url: Url = None,
    project: Project = None,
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
        report_fault(connect(url, project), fault, before, out, as_json)
        return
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
        result: dict[str, Any] = asdict(analysis.impact) | {"notes": notes, "unit": unit or None}
        title += f" ({unit})" if unit else ""
        plot = {"values": values, "start_index": start, "path": analysis.path}
    else:
        query = {"service": service, "metric": metric, "at": at, "before": before, "after": after}
        result = connect(url, project).get(
            "/api/v1/impact", **query, control=control, plot=bool(out)
        )
        title, plot = f"{service} {metric}", result.pop("plot")
    if out:
        plots.write(out, [_panel(f"{title}: {result['verdict']}", plot)])
    terminal.print_json(result) if as_json else _print_one(title, result)


def report_fault(
    client: Client, fault: str, before: str | None, out: Path | None, as_json: bool
) -> None:
    blast = client.get(
        f"/api/v1/faults/{quote(fault, safe='')}/impact", before=before, plot=bool(out)
    )
    rows = blast["items"]
    hit = [row for row in rows if row["verdict"] == "impact"]
    if out:
        shown = (hit or rows)[:_MOST_PANELS]
        plots.write(out, [_panel(f"{r['service']} {r['metric']}", r.pop("plot")) for r in shown])
    if as_json:
        terminal.print_json(blast)
        return
    tested = sum(row["verdict"] != "no_data" for row in rows)
    if not tested:
        terminal.print_result(
            f"no_data: {rows[0]['notes'][0] if rows else 'No service has samples then.'}"
        )
        return
    terminal.print_result(
        f"Fault {fault} changed {len(hit)} of {tested} metrics, at a false-discovery rate of 5%."
    )
    headings = [
        "service",
        "metric",
        "predicted>",
        "observed>",
        "effect>",
        "95% interval>",
        "q>",
        "requests>",
    ]
    cells = [
        (
            *(
                r["service"],
                r["metric"],
                terminal.number(r["predicted"]),
                terminal.number(r["observed"]),
            ),
            *(*_effect(r), f"{r['q_value']:.3f}", _share(r["request_rate_change"])),
        )
        for r in hit
    ]
    if cells:
        terminal.console().print("", terminal.table(headings, cells), sep="\n")


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:+,.0%}" if abs(value) >= 0.1 else f"{value:+.1%}"


def _effect(result: dict[str, Any]) -> tuple[str | None, str]:
    kind = "absolute" if result["relative_effect"] is None else "relative"
    spell = terminal.number if kind == "absolute" else _share
    low, high = map(spell, result[f"{kind}_interval"])
    return spell(result[f"{kind}_effect"]), f"{low} to {high}"


def _print_one(title: str, result: dict[str, Any]) -> None:
    terminal.print_result(f"{result['verdict']}: {title}")
    if result["p_value"] is not None:
        observed, predicted = (
            terminal.number(result["observed"]),
            terminal.number(result["predicted"]),
        )
        effect, interval = _effect(result)
        terminal.print_result(
            f"Observed {observed}, predicted {predicted}: {effect} (95% interval {interval})."
        )
        terminal.print_result(f"Two-sided p = {result['p_value']:.2g}.")
    if change := _share(result.get("request_rate_change")):
        terminal.print_result(f"The request rate changed by {change}.")
    for note in result["notes"]:
        terminal.print_result(note)


def _panel(title: str, plot: dict[str, Any]) -> str:
    before: list[float | None] = [None] * plot["start_index"]
    low, middle, high = ([*before, *(point[n] for point in plot["path"])] for n in range(3))
    series = [("observed", plot["values"]), ("predicted", middle)]
    return plots.lines(title, series, "samples", band=(low, high), mark=plot["start_index"])
