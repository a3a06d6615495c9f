"""Each service's containers, as `/api/v1/services` shows them."""

from collections import defaultdict
from collections.abc import Mapping

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.api.services import ContainerStatus, UnseenConnection
from meshsleuth.contracts.fleet.directory import Container, VirtualService
from meshsleuth.contracts.fleet.heartbeats import Unseen
from meshsleuth.diagnoser.control.fleet import Fleet


def containers_by_service(fleet: Fleet) -> dict[str, list[ContainerStatus]]:
    sidecars = {sidecar.heartbeat.container: sidecar for sidecar in fleet.sidecars}
    services_at = _services_by_address(fleet)
    statuses = defaultdict(list)
    for container in fleet.containers:
        sidecar = sidecars.get(container.id)
        unseen = sidecar.heartbeat.unseen if sidecar else []
        statuses[container.service].append(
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
                unseen_connections=[_describe(one, container, services_at) for one in unseen],
                inbound_left_alone=sidecar.heartbeat.inbound_left_alone if sidecar else None,
            )
        )
    return statuses


def _services_by_address(fleet: Fleet) -> dict[str, str]:
    running = [container for container in fleet.containers if container.state == "running"]
    owners: list[Container | VirtualService] = [*fleet.virtual_services, *running]
    return {address: owner.service for owner in owners for address in owner.addresses}


def _describe(
    unseen: Unseen, container: Container, services_at: Mapping[str, str]
) -> UnseenConnection:
    local, remote = Address.parse(unseen.local), Address.parse(unseen.remote)
    peer = services_at.get(remote.host)
    inbound = local.port in container.ports
    return UnseenConnection(
        direction="inbound" if inbound else "outbound",
        peer=peer or remote.host,
        in_stack=peer is not None,
        port=local.port if inbound else remote.port,
    )
