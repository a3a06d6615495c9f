"""`meshsleuth up`, `down`, `attach` and `detach`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.commands.augment import Agent, Recipes
from meshsleuth.cli.options import Json, Project
from meshsleuth.cli.output import terminal
from meshsleuth.cli.output.services import print_services
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import DEFAULT_PORT, DEFAULT_URL
from meshsleuth.contracts.redis.keys import PARTITIONS

if TYPE_CHECKING:
    from meshsleuth.compose.attachment import Attached, Attachment

ConfigFile = Annotated[
    Path | None, typer.Option(help="By default, the meshsleuth.yaml beside the compose file.")
]
ComposeArguments = Annotated[list[str] | None, typer.Argument(metavar="[-- COMPOSE_ARGS]")]
Purge = Annotated[bool, typer.Option("--purge", help="Also delete what was recorded.")]
DefaultConfig = Annotated[
    bool, typer.Option("--default-config", help="Forget an earlier --config.")
]
Only = Annotated[list[str] | None, typer.Option(metavar="SERVICE", help="Watch only these.")]
Skip = Annotated[list[str] | None, typer.Option(metavar="SERVICE", help="Do not watch these.")]
AllServices = Annotated[bool, typer.Option("--all", help="Forget an earlier --only or --skip.")]
Expose = Annotated[
    bool | None,
    typer.Option(
        "--expose/--no-expose",
        help="Open OTLP and /metrics to the stack, at http://meshsleuth:4318.",
    ),
]
Workers = Annotated[
    int | None, typer.Option(min=1, max=PARTITIONS, help="How many diagnosers to run. At first, 1.")
]
Port = Annotated[
    int | None,
    typer.Option(
        min=0, max=65535, help=f"The API's port on loopback. 0 is a free one from {DEFAULT_PORT}."
    ),
]


def up(
    compose_arguments: ComposeArguments = None,
    files: Annotated[
        list[Path] | None, typer.Option("-f", "--file", help="A compose file.")
    ] = None,
    project: Project = None,
    only: Only = None,
    skip: Skip = None,
    all_services: AllServices = False,
    config: ConfigFile = None,
    default_config: DefaultConfig = False,
    augment: Annotated[
        list[str] | None, typer.Option(metavar="SERVICE", help="Run it with our Java agent.")
    ] = None,
    recipes: Recipes = None,
    agent: Agent = None,
    expose: Expose = None,
    workers: Workers = None,
    port: Port = None,
    as_json: Json = False,
) -> None:
    """Start a compose stack with a sidecar beside each container.

    Example: meshsleuth up -f compose.yaml -- --build --scale web=2
    """
    from meshsleuth.compose.flags import GivenFlags

    given = GivenFlags(
        only or (), skip or (), all_services, config, default_config, expose, workers, port
    )
    files, arguments = files or [], compose_arguments or []
    if augment:
        from meshsleuth.compose.engine.client import docker_engine
        from meshsleuth.compose.engine.host import Host
        from meshsleuth.compose.java.services import augment_services

        with docker_engine() as api:
            Host.of(api)  # An unfit engine is refused before any image is built.
            files, arguments = augment_services(
                api,
                terminal.print_progress,
                augment,
                files=files,
                project=project,
                arguments=arguments,
                recipes=recipes,
                agent=agent,
            )
    elif recipes or agent:
        raise UserError("--recipes and --agent are for Java services. Add --augment SERVICE.")
    with _attachment() as attachment:
        attached = attachment.up(files, project, given, arguments)
    _show(attached, as_json)


def attach(
    project: Project = None,
    only: Only = None,
    skip: Skip = None,
    all_services: AllServices = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Restart containers whose connections we cannot see.")
    ] = False,
    config: ConfigFile = None,
    default_config: DefaultConfig = False,
    expose: Expose = None,
    workers: Workers = None,
    port: Port = None,
    as_json: Json = False,
) -> None:
    """Put sidecars into a compose stack that already runs.

    Run it again to load a changed meshsleuth.yaml. Earlier flags hold until you change them.

    Example: meshsleuth attach --project shop
    """
    from meshsleuth.compose.flags import GivenFlags

    given = GivenFlags(
        only or (), skip or (), all_services, config, default_config, expose, workers, port
    )
    with _attachment() as attachment:
        attached = attachment.attach(project, given, restart=restart)
    _show(attached, as_json)


def detach(project: Project = None, purge: Purge = False, as_json: Json = False) -> None:
    """Take the sidecars out, and leave the stack running.

    Example: meshsleuth detach --project shop
    """
    with _attachment() as attachment:
        name = attachment.detach(project, purge=purge)
    _confirm(name, f"meshsleuth is detached from {name}.", as_json)


def down(
    compose_arguments: ComposeArguments = None,
    project: Project = None,
    purge: Purge = False,
    as_json: Json = False,
) -> None:
    """Remove a compose stack and its sidecars.

    Example: meshsleuth down -- --volumes
    """
    with _attachment() as attachment:
        name = attachment.down(project, compose_arguments or (), purge=purge)
    _confirm(name, f"{name} is down.", as_json)


@contextmanager
def _attachment() -> Iterator[Attachment]:
    from meshsleuth.compose.attachment import Attachment
    from meshsleuth.compose.engine.client import docker_engine

    with docker_engine() as api:
        yield Attachment(api, terminal.print_progress)


def _show(attached: Attached, as_json: bool) -> None:
    from meshsleuth.contracts.api.services import Services

    url = attached.client.url
    listing = attached.client.get("/api/v1/services", Services)
    if as_json:
        terminal.print_json(
            {
                "project": attached.project,
                "url": url,
                "services": listing.model_dump(mode="json")["items"],
            }
        )
        return
    print_services(listing)
    flag = "" if url == DEFAULT_URL else f" --project {attached.project}"
    send = "Once your servers listen, send" if attached.closed_ports else "Send"
    terminal.print_result(
        f"Watching {attached.project} at {url}. {send} traffic, then run `meshsleuth rank{flag}` "
        f"or `meshsleuth open{flag}`."
    )


def _confirm(project: str, line: str, as_json: bool) -> None:
    terminal.print_json({"project": project}) if as_json else terminal.print_result(line)
