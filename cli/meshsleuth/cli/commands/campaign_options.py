"""`--url` and `--project`, as the campaign commands take them.

Scripts may pass them to any command, so those that ask no diagnoser take them too. There they
narrow nothing, and we say so.
"""

from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.output import terminal
from meshsleuth.contracts.api.client import DEFAULT_URL, Client
from meshsleuth.injectors.advisor.findings import Place

if TYPE_CHECKING:
    pass

_WHY = "this command covers all that is kept on this machine, whatever its stack."


def _warn(flag: typer.CallbackParam, given: str | None) -> None:
    if given:
        terminal.warn(f"--{flag.name} has no effect: {_WHY}")


UnusedUrl = Annotated[str | None, typer.Option(callback=_warn, help=f"No effect: {_WHY}")]
UnusedProject = Annotated[
    str | None, typer.Option("--project", "-p", callback=_warn, help=f"No effect: {_WHY}")
]


def place(url: str | None, project: str | None) -> "Place":
    from meshsleuth.campaigns.plans.preparation import StackLocation

    return StackLocation(None if project or not url else Client(url).url, project, DEFAULT_URL)
