"""A service's containers, as `/api/v1/services` shows them."""

from typing import Literal

from pydantic import BaseModel, Field

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.directory import Container, State
from meshsleuth.contracts.fleet.heartbeats import Unseen
from meshsleuth.diagnoser.control.fleet import Fleet, SidecarState


class UnseenConnection(BaseModel):
    direction: Literal["inbound", "outbound"]
    peer: str = Field(description="A service of the stack, or else an address.")
    in_stack: bool
    port: int = Field(description="The server's.")


class ContainerStatus(BaseModel):
    id: str
    name: str
    state: State
    exit_code: int | None
    oom_killed: bool
    fate: str | None = Field(description="How it ended, in words.")
    restarts: int = Field(description="By its restart policy, since it was last started by hand.")
    last_exit_code: int | None = Field(description="Kept while it runs again.")
    held: bool = Field(description="Its sidecar is starting.")
    sidecar: SidecarState | None
    skipped: str | None = Field(description="Why it gets no sidecar.")
    problem: str | None = Field(description="Why its sidecar does not start.")
    listening_ports: int = Field(description="How many the service has open beyond loopback.")
    ports: list[int] = Field(description="Those that listen beyond loopback.")
    unseen_connections: list[UnseenConnection]
    inbound_left_alone: str | None = Field(
        description="Why connections to it go past its sidecar, if they do."
    )


def containers_of(service: str, fleet: Fleet) -> list[ContainerStatus]:
    sidecars = {sidecar.heartbeat.container: sidecar for sidecar in fleet.sidecars}
    statuses = []
    for container in (c for c in fleet.containers if c.service == service):
        sidecar = sidecars.get(container.id)
        unseen = sidecar.heartbeat.unseen if sidecar else []
        statuses.append(
            ContainerStatus(
                id=container.id,
                name=container.name,
                state=container.state,
                exit_code=container.exit_code,
                oom_killed=container.oom_killed,
                fate=container.fate,
                restarts=container.restarts,
                last_exit_code=container.last_exit_code,
                held=container.held,
                sidecar=sidecar.state if sidecar else None,
                skipped=container.skipped,
                problem=container.problem,
                listening_ports=len(container.ports),
                ports=container.ports,
                unseen_connections=[_describe(one, container, fleet) for one in unseen],
                inbound_left_alone=sidecar.heartbeat.inbound_left_alone if sidecar else None,
            )
        )
    return statuses


def _describe(unseen: Unseen, container: Container, fleet: Fleet) -> UnseenConnection:
    local, remote = Address.parse(unseen.local), Address.parse(unseen.remote)
    running = (c for c in fleet.containers if c.state == "running")
    peer = next((c.service for c in running if remote.host in c.addresses), None)
    inbound = local.port in container.ports
    return UnseenConnection(
        direction="inbound" if inbound else "outbound",
        peer=peer or remote.host,
        in_stack=peer is not None,
        port=local.port if inbound else remote.port,
    )
