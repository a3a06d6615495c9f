"""Flags that several commands share."""

from collections.abc import Callable
from typing import Annotated

import typer

from meshsleuth.common.errors import UserError
from meshsleuth.compose.project import Project as ComposeProject
from meshsleuth.contracts.api.client import DEFAULT_URL, Client

Url = Annotated[
    str | None,
    typer.Option(envvar="MESHSLEUTH_URL", help=f"The diagnoser. By default, {DEFAULT_URL}."),
]
Project = Annotated[str | None, typer.Option("--project", "-p", help="A compose project's name.")]
AllowHost = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Also answer to this host name.")
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


def connect(url: str | None, project: str | None) -> Client:
    return Client(ComposeProject(project).diagnoser_url() if project else url or DEFAULT_URL)


def parsed[Value](flag: str, parse: Callable[[str], Value], text: str) -> Value:
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}.") from None
