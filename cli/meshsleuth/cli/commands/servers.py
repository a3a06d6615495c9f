"""The commands that run one part of the system, and `meshsleuth token`."""

from pathlib import Path
from typing import Annotated

import typer

from meshsleuth.cli.options import AllowHost, parsed, with_stack
from meshsleuth.common.addresses import Address
from meshsleuth.common.api_token import ensure_token
from meshsleuth.common.errors import UserError
from meshsleuth.common.own_log import log_to_stderr
from meshsleuth.contracts.naming.spelling import service_name
from meshsleuth.platforms.location import Location

Redis = Annotated[str, typer.Option(envvar="MESHSLEUTH_REDIS", help="Redis's URL.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A meshsleuth.yaml.")]


def sidecar(
    service: Annotated[str, typer.Option(help="The name of the service beside it.")],
    redis: Redis,
    inbound: Annotated[
        list[str] | None, typer.Option(metavar="LISTEN=UPSTREAM", help="A port of the service.")
    ] = None,
    outbound: Annotated[
        list[str] | None,
        typer.Option(metavar="CALLEE=LISTEN=UPSTREAM", help="A port for the service to call."),
    ] = None,
    config: ConfigFile = None,
    addon: Annotated[list[Path] | None, typer.Option(help="A mitmproxy addon.")] = None,
    pid: Annotated[
        int | None, typer.Option(help="The process tree whose resources to sample.")
    ] = None,
    transparent: Annotated[
        bool, typer.Option("--transparent", help="Take all TCP in this network namespace.")
    ] = False,
    otlp: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Take the service's OTLP exports here.")
    ] = None,
) -> None:
    """Run the sidecar of one service.

    Example: meshsleuth sidecar --service web --redis redis://127.0.0.1:6379
    --inbound 127.0.0.1:8080=127.0.0.1:9080 --outbound quotes=127.0.0.1:7001=127.0.0.1:8081
    """
    from meshsleuth.sidecar.settings import Port, Settings

    name = parsed("--service", service_name, service)
    ports = [Port.parse(text, inbound=True) for text in inbound or ()]
    ports += [Port.parse(text, inbound=False) for text in outbound or ()]
    if not ports and not transparent:
        raise UserError("The sidecar has no port. Add --inbound or --outbound.")

    from meshsleuth.sidecar.process import run

    log_to_stderr()
    intake = parsed("--otlp", Address.parse, otlp) if otlp else None
    run(Settings(name, redis, ports, config, addon or [], transparent, pid, otlp=intake))


def diagnoser(
    redis: Redis,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve.")
    ] = "127.0.0.1:7070",
    allow_host: AllowHost = None,
    published_on: Annotated[
        str | None,
        typer.Option(
            metavar="HOST", help="In a container: the address that the port is published on."
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="What the dashboard and the reports call this stack.")
    ] = None,
) -> None:
    """Read the sidecars' records, and serve the API.

    Example: meshsleuth diagnoser --listen 127.0.0.1:7070 --redis redis://127.0.0.1:6379
    """
    from meshsleuth.diagnoser.process import Settings, run

    address = parsed("--listen", Address.parse, listen)
    log_to_stderr()
    run(Settings(address, redis, allow_host or (), published_on or address.host, name))


def intake(
    redis: Redis,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="For HTTP.")] = "127.0.0.1:4318",
    grpc: Annotated[str, typer.Option(metavar="HOST:PORT", help="For gRPC.")] = "127.0.0.1:4317",
) -> None:
    """Take OTLP and serve /metrics, with no token and nothing else. --expose runs this.

    Example: meshsleuth intake --redis redis://127.0.0.1:6379
    """
    from meshsleuth.diagnoser.process import run_intake

    log_to_stderr()
    run_intake(
        redis, parsed("--listen", Address.parse, listen), parsed("--grpc", Address.parse, grpc)
    )


@with_stack
def token(*, where: Location) -> None:
    """Print the API token of this machine's diagnosers, or of a namespace's.

    Example: curl -X DELETE -H "Authorization: Bearer $(meshsleuth token)" URL/api/v1/faults
    """
    print((where.name and where.connect().token) or ensure_token())
