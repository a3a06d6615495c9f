"""`meshsleuth rank`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from meshsleuth.cli import output
from meshsleuth.cli.options import Json, Project, Url, connect
from meshsleuth.contracts.client import UnreachableError

if TYPE_CHECKING:
    from rich.console import RenderableType

_STYLES = {"suspects": "bold red", "healthy": "bold green", "no_data": "bold yellow"}
_EXPLAINED = 3
_DOUBTS = {
    "dropped_records": "records were dropped",
    "late_records": "records came too late",
    "unreadable_batches": "batches were unreadable",
    "skipped_checks": "checks could not run",
}


def rank(
    window: Annotated[str | None, typer.Option(help="How far back. By default, 5m.")] = None,
    start: Annotated[str | None, typer.Option(help="An RFC 3339 time.")] = None,
    end: Annotated[str | None, typer.Option(help="An RFC 3339 time. By default, now.")] = None,
    by: Literal["operation", "service"] = "operation",
    method: Literal["origin", "ochiai"] = "origin",
    failures: Annotated[
        Literal["any", "visible"], typer.Option(help="'visible' leaves out masked failures.")
    ] = "any",
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second.")] = False,
    url: Url = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Say which operation or service causes the failures.

    Example: meshsleuth rank --window 1m --by service
    """
    client = connect(url, project)
    query = {"window": window, "start": start, "end": end, "by": by, "method": method}
    ranking = client.get("/api/v1/ranking", failures=failures, **query)
    if not watch:
        output.print_json(ranking) if as_json else output.console().print(render(ranking))
        return
    with suppress(KeyboardInterrupt), live_ranking(as_json=as_json) as show:
        while True:
            show(ranking)
            time.sleep(1)
            try:
                ranking = client.get("/api/v1/ranking", failures=failures, **query)
            except UnreachableError as error:
                ranking |= {"status": "no_data", "summary": str(error), "ranking": []}


@contextmanager
def live_ranking(*, as_json: bool = False) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Redraw in place on a terminal. Elsewhere, print a line for each change."""
    from rich.live import Live

    if as_json:
        yield lambda ranking: output.print_json(ranking, one_line=True)
    elif output.console().is_terminal:
        with Live(console=output.console(), auto_refresh=False, transient=True) as live:
            yield lambda ranking: live.update(render(ranking), refresh=True)
    else:
        last = [""]

        def show(ranking: dict[str, Any]) -> None:
            if ranking["summary"] != last[0]:
                last[0] = ranking["summary"]
                output.say(f"{ranking['status']}: {ranking['summary']}")

        yield show


def render(ranking: dict[str, Any]) -> RenderableType:
    from rich.console import Group

    headline = f"{ranking['status']}: {ranking['summary']}"
    parts: list[RenderableType] = [output.text(headline, _STYLES[ranking["status"]])]
    if entries := ranking["ranking"]:
        rows = [
            (
                *(e["rank"], e["service"], e["operation"]),
                *(f"{e['score']:.3f}", f"{e['ochiai']:.3f}", e["failed"], e["passed"]),
            )
            for e in entries
        ]
        headings = ["#>", "service", "operation", "score>", "ochiai>", "failed>", "passed>"]
        parts += ["", output.table(headings, rows)]
    for entry in (entry for entry in entries[:_EXPLAINED] if entry["failed"]):
        parts += ["", output.text(f"{entry['rank']}. {entry['service']}: {entry['why']}")]
        if entry["examples"]:
            parts.append(output.text(f"   Example: /api/v1/transactions/{entry['examples'][0]}"))
    if doubts := _doubts(ranking):
        parts += ["", output.text(f"Note: {'; '.join(doubts)}.", "yellow")]
    return Group(*parts)


def _doubts(ranking: dict[str, Any]) -> list[str]:
    quality, totals = ranking["quality"], ranking["transactions"]
    doubts = [f"{quality[name]:,} {words}" for name, words in _DOUBTS.items() if quality[name]]
    if totals["masked"]:
        doubts.append(f"{totals['masked']:,} failures never reached a user")
    if totals["incomplete"]:
        doubts.append(f"{totals['incomplete']:,} transactions are incomplete")
    if quality["inferred_link_share"]:
        doubts.append(f"{quality['inferred_link_share']:.0%} of links are inferred")
    if quality["silent_services"]:
        doubts.append(f"no word from {', '.join(quality['silent_services'])}")
    return doubts
