"""`meshsleuth up` and `down`, which run Compose."""

from pathlib import Path
from typing import Annotated

import typer

from meshsleuth.cli.commands.attach import (
    AllServices,
    ConfigFile,
    DefaultConfig,
    Expose,
    Only,
    Port,
    Purge,
    Skip,
    Workers,
    confirm,
    print_attached,
)
from meshsleuth.cli.commands.augment import Agent, Recipes
from meshsleuth.cli.options import Json, Project
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError
from meshsleuth.platforms.location import Location

ComposeArguments = Annotated[list[str] | None, typer.Argument(metavar="[-- COMPOSE_ARGS]")]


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
    from meshsleuth.compose.attachment import open_attachment
    from meshsleuth.platforms.flags import GivenFlags

    given = GivenFlags(
        only or (), skip or (), all_services, config, default_config, expose, workers, port
    )
    files, arguments = files or [], compose_arguments or []
    if augment:
        from meshsleuth.compose.host import Host
        from meshsleuth.compose.java_services import augment_services
        from meshsleuth.platforms.engine.client import docker_engine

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
    with open_attachment(terminal.print_progress) as attachment:
        attached = attachment.up(files, project, given, arguments)
    print_attached(attached, as_json)


def down(
    compose_arguments: ComposeArguments = None,
    project: Project = None,
    purge: Purge = False,
    as_json: Json = False,
) -> None:
    """Remove a compose stack and its sidecars.

    Example: meshsleuth down -- --volumes
    """
    from meshsleuth.compose.attachment import open_attachment

    with open_attachment(terminal.print_progress) as attachment:
        name = attachment.down(project, compose_arguments or (), purge=purge)
    confirm(Location(project=name), f"{name} is down.", as_json)
