"""`meshsleuth errors`."""

from typing import Annotated

import typer

from meshsleuth.cli.options import Json, Unfold, with_diagnoser
from meshsleuth.cli.output import terminal
from meshsleuth.cli.output.errors import print_errors
from meshsleuth.platforms.location import Location


@with_diagnoser
def errors(
    service: Annotated[str | None, typer.Option(help="Only this service's.")] = None,
    window: Annotated[str | None, typer.Option(help="How far back. By default, 5m.")] = None,
    start: Annotated[str | None, typer.Option(help="An RFC 3339 time.")] = None,
    end: Annotated[str | None, typer.Option(help="An RFC 3339 time. By default, now.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many groups to list.")] = 50,
    unfold: Unfold = False,
    *,
    where: Location,
    as_json: Json = False,
) -> None:
    """List exceptions and error lines, grouped and counted, the commonest first.

    Example: meshsleuth errors --service web --window 1m
    """
    from meshsleuth.contracts.api.errors import Errors

    query = {"service": service, "window": window, "start": start, "end": end, "limit": limit}
    found = where.connect().get("/api/v1/errors", Errors, **query)
    if as_json:
        terminal.print_model(found)
    else:
        print_errors(found, service, where.flags, unfold=unfold)
