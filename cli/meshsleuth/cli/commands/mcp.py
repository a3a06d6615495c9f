"""`meshsleuth mcp`."""

import signal
import sys
from typing import Annotated

import typer

from meshsleuth.cli.options import with_diagnoser
from meshsleuth.common.errors import UserError
from meshsleuth.platforms.location import Location


@with_diagnoser
def mcp(
    allow_faults: Annotated[
        bool, typer.Option("--allow-faults", help="Also offer inject, clear_faults and explore.")
    ] = False,
    explore_command: Annotated[
        str | None,
        typer.Option(metavar="CMD", help="A shell command that explore may run as its workload."),
    ] = None,
    *,
    where: Location,
) -> None:
    """Serve a coding agent over the Model Context Protocol, on standard input and output.

    Example: meshsleuth mcp --project shop
    """
    if explore_command is not None and not allow_faults:
        raise UserError("--explore-command is for the tool explore. Add --allow-faults.")
    if explore_command is not None and not explore_command.strip():
        raise UserError("--explore-command is empty. Give one such as 'pytest tests/e2e'.")
    if not where.name:
        where.connect()  # It sends nothing, but refuses an address that could never work.
    if sys.stdin.isatty():
        print(
            "Waiting for an MCP client. Put this command in an agent's settings.", file=sys.stderr
        )
    # An exception would wait for the thread that reads our input. Nothing here needs a clean-up:
    # a fault has its time to live, and an exploration stops when we are gone.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)

    import asyncio

    from meshsleuth.cli.mcp.server import serve

    asyncio.run(serve(where, allow_faults=allow_faults, explore_command=explore_command))
