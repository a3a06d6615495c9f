"""A service's containers, as `/api/v1/services` shows them."""

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.api.services import ContainerStatus, UnseenConnection
from meshsleuth.contracts.fleet.directory import Container
from meshsleuth.contracts.fleet.heartbeats import Unseen
from meshsleuth.diagnoser.control.fleet import Fleet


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
