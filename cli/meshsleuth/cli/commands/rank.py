"""`meshsleuth rank`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from meshsleuth.cli.options import Json, Project, Url, connect
from meshsleuth.cli.output import terminal
from meshsleuth.common.percentages import percent
from meshsleuth.contracts.api.client import UnreachableError

if TYPE_CHECKING:
    from rich.console import RenderableType

_STYLES = {"suspects": "bold red", "healthy": "bold green", "no_data": "bold yellow"}
_EXPLAINED = 3
_DOUBTS = {
    "dropped_records": "records were dropped",
    "late_records": "records came too late",
    "unreadable_batches": "batches were unreadable",
    "skipped_checks": "checks could not run",
    "unattached_exceptions": "logged exceptions belong to no one request",
    "missing_parents": "spans lack their parent",
    "duplicate_spans": "spans came twice",
    "cycles": "cycles of spans were cut",
    "skewed_spans": "spans show a skewed clock",
    "unreadable_spans": "spans were unreadable",
    "unreadable_lines": "lines were cut off or unreadable",
}
_WELL_COVERED = 0.9

By = Annotated[Literal["operation", "service"], typer.Option(help="What to rank.")]
Method = Annotated[
    Literal["origin", "ochiai"], typer.Option(help="'origin' follows a failure to its start.")
]
Failures = Annotated[
    Literal["any", "visible"],
    typer.Option(help="'visible' counts only failed entry calls."),
]


def rank(
    window: Annotated[str | None, typer.Option(help="How far back. By default, 5m.")] = None,
    start: Annotated[str | None, typer.Option(help="An RFC 3339 time.")] = None,
    end: Annotated[str | None, typer.Option(help="An RFC 3339 time. By default, now.")] = None,
    by: By = "operation",
    method: Method = "origin",
    failures: Failures = "any",
    baseline: Annotated[
        str | None, typer.Option(help="Compare with START/END, or with so long before the window.")
    ] = None,
    relearn: Annotated[
        bool, typer.Option("--relearn", help="First forget the learned baseline.")
    ] = False,
    hints: Annotated[bool, typer.Option(help="Also list changes that raise no alarm.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second.")] = False,
    url: Url = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Say which operation or service causes the failures or the slowness.

    Example: meshsleuth rank --window 1m --by service
    """
    client = connect(url, project)
    query = {"window": window, "start": start, "end": end, "by": by, "method": method}
    query |= {"failures": failures, "baseline": baseline, "hints": "true" if hints else None}
    if relearn:
        client.delete("/api/v1/baseline")
    ranking = client.get("/api/v1/ranking", **query)
    if not watch:
        terminal.print_json(ranking) if as_json else terminal.console().print(render(ranking))
        return
    with suppress(KeyboardInterrupt), live_ranking(as_json=as_json) as show:
        while True:
            show(ranking)
            time.sleep(1)
            try:
                ranking = client.get("/api/v1/ranking", **query)
            except UnreachableError as error:
                ranking |= {"status": "no_data", "summary": str(error), "ranking": []}


@contextmanager
def live_ranking(*, as_json: bool = False) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Redraw in place on a terminal. Elsewhere, print a line for each change."""
    from rich.live import Live

    if as_json:
        yield lambda ranking: terminal.print_json(ranking, one_line=True)
    elif terminal.console().is_terminal:
        with Live(console=terminal.console(), auto_refresh=False, transient=True) as live:
            yield lambda ranking: live.update(render(ranking), refresh=True)
    else:
        last = [""]

        def show(ranking: dict[str, Any]) -> None:
            if ranking["summary"] != last[0]:
                last[0] = ranking["summary"]
                terminal.print_result(f"{ranking['status']}: {ranking['summary']}")

        yield show


def render(
    ranking: dict[str, Any], example_prefix: str = "/api/v1/transactions/"
) -> RenderableType:
    from rich.console import Group

    headline = f"{ranking['status']}: {ranking['summary']}"
    parts: list[RenderableType] = [terminal.text(headline, _STYLES[ranking["status"]])]
    if entries := ranking["ranking"]:
        rows = [
            (
                *(e["rank"], e["service"], e["operation"]),
                *(f"{e['score']:.3f}", f"{e['ochiai']:.3f}", e["failed"], e["passed"]),
                _finding(e),
            )
            for e in entries
        ]
        headings = ["#>", "service", "operation", "score>", "ochiai>", "failed>", "passed>"]
        parts += ["", terminal.table([*headings, "finding"], rows)]
    for entry in (entry for entry in entries[:_EXPLAINED] if entry["score"]):
        parts += ["", terminal.text(f"{entry['rank']}. {entry['service']}: {entry['why']}")]
        if entry["examples"]:
            parts.append(terminal.text(f"   Example: {example_prefix}{entry['examples'][0]}"))
    if doubts := _doubts(ranking):
        parts += ["", terminal.text(f"Note: {'; '.join(doubts)}.", "yellow")]
    return Group(*parts)


def _finding(entry: dict[str, Any]) -> str:
    role = "" if entry["role"] in (None, "culprit") else f" ({entry['role']})"
    return f"{entry['symptom'] or ''}{role}".replace("_", " ")


def _doubts(ranking: dict[str, Any]) -> list[str]:
    quality, totals = ranking["quality"], ranking["transactions"]
    doubts = [f"{quality[name]:,} {words}" for name, words in _DOUBTS.items() if quality[name]]
    if totals["masked"]:
        doubts.append(f"{totals['masked']:,} failed transactions have an entry call that passed")
    if totals["incomplete"]:
        doubts.append(f"{totals['incomplete']:,} transactions are incomplete")
    if quality["inferred_link_share"]:
        doubts.append(f"{percent(quality['inferred_link_share'])} of links are inferred")
    if (coverage := ranking["baseline"]["coverage"]) is not None and coverage < _WELL_COVERED:
        doubts.append(f"{percent(1 - coverage)} of calls have no baseline to judge their time by")
    if quality["unmatched_checks"] and ranking["status"] != "healthy":
        doubts.append(
            f"the checks on {', '.join(quality['unmatched_checks'])} have matched nothing"
        )
    if quality["silent_services"]:
        doubts.append(f"no word from {', '.join(quality['silent_services'])}")
    return doubts
