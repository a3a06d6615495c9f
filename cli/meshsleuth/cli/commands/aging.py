"""`meshsleuth aging`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.options import Json, with_diagnoser
from meshsleuth.cli.output import plots, terminal
from meshsleuth.cli.recorded_builds import read_build
from meshsleuth.platforms.location import Location

if TYPE_CHECKING:
    from meshsleuth.diagnoser.aging.result import Aging, Row

_EXIT_STATUS = {"no_aging": 0, "aging": 1, "no_data": 3}


@with_diagnoser
def aging(
    candidate: Annotated[str, typer.Argument(help="A recorded label, or a run file.")],
    good: Annotated[list[str], typer.Option(metavar="BUILD", help="A good build. Give two.")],
    service: Annotated[str | None, typer.Option(help="Only this service.")] = None,
    out: plots.PlotFile = None,
    *,
    where: Location,
    as_json: Json = False,
) -> None:
    """Say whether a build leaks. The exit status is 1 if so, and 3 if the data cannot tell.

    Example: meshsleuth aging v3 --good v1 --good v2
    """
    from meshsleuth.diagnoser.aging.comparison import compare

    plots.check(out)
    ours, *theirs = (read_build(name, where) for name in (candidate, *good))
    result = compare(ours, theirs, service)
    if out:
        plots.write(out, _panels(result), f"{result.verdict}: {result.summary}")
    if as_json:
        terminal.print_json(asdict(result))
    else:
        _print(result)
    raise typer.Exit(_EXIT_STATUS[result.verdict])


def _rate(row: Row, per_request: float | None, per_s: float | None) -> str | None:
    if (value := per_s if per_request is None else per_request) is None:
        return None
    if per_request is None:
        return f"{terminal.number(value)} a second"
    if row.metric.endswith("_bytes"):
        return f"{terminal.number(value)} a request"
    return f"{terminal.number(1000 * value)} in 1,000"


def _print(result: Aging) -> None:
    headings = [
        "service",
        "metric",
        "verdict",
        "excess>",
        "could show>",
        "matters>",
        "D>",
        "D of good>",
    ]
    rows = [
        (
            *(row.service, row.metric, row.verdict),
            _rate(row, row.excess_per_request, row.excess_per_s),
            _rate(row, row.detectable_per_request, row.detectable_per_s),
            _rate(row, row.matters_per_request, row.matters_per_s),
            *(None if d is None else f"{d:.3f}" for d in (row.d_candidate, row.d_good)),
        )
        for row in result.rows
    ]
    terminal.print_result(
        f"{result.verdict}: {result.candidate}, against {' and '.join(result.good)}."
    )
    terminal.console().print("", terminal.table(headings, rows), "", sep="\n")
    for row in result.rows:
        left = [f"{row.requests_until_full:,.0f} more requests"] if row.requests_until_full else []
        left += (
            [f"{row.seconds_until_full / 3600:,.1f} hours at this pace"]
            if row.seconds_until_full
            else []
        )
        if left:
            terminal.print_result(
                f"{row.service} would run out of memory after {', or '.join(left)}."
            )
    terminal.print_result(result.summary)
    for warning in result.warnings:
        terminal.warn(warning)


def _panels(result: Aging) -> list[str]:
    names = [result.candidate, *result.good]
    pairs = [f"{names[a]} : {names[b]}" for a, b in ((0, 1), (0, 2), (1, 2))]
    panels = []
    worst_first = ["aging", "no_data", "no_aging"]
    for row in sorted(result.rows, key=lambda row: worst_first.index(row.verdict)):
        if not row.traces:
            continue
        title = f"{row.service} {row.metric}: {row.verdict}"
        panels.append(plots.lines(title, list(zip(names, row.traces, strict=True)), "progress"))
        panels.append(
            plots.boxes("D over all pairs of runs", list(zip(pairs, row.d_pairs, strict=True)))
        )
    return panels
