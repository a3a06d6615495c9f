"""Which other services have a sidecar. Our header goes only to those, so it stays in the mesh."""

from collections.abc import Iterable

from meshsleuth.contracts.addresses import Address
from meshsleuth.contracts.heartbeats import Heartbeat
from meshsleuth.sidecar.calls import Leg


class Roster:
    def __init__(self, sidecars: Iterable[Heartbeat] = ()) -> None:
        self.sidecars = list(sidecars)
        self._listeners = {Address.parse(a) for peer in self.sidecars for a in peer.listens}
        self._services = {peer.service for peer in self.sidecars if peer.listens}
        self._bypasses = {
            (peer.service, Address.parse(a)) for peer in self.sidecars for a in peer.upstreams
        }
        self._callees = {callee for peer in self.sidecars for callee in peer.callees}

    def covers(self, leg: Leg) -> bool:
        """Whether an outbound connection ends at a sidecar."""
        # The address may be spelled otherwise on the callee's host, so its name counts too.
        return leg.upstream in self._listeners or (
            leg.service in self._services and (leg.service, leg.upstream) not in self._bypasses
        )

    def comes_from_sidecar(self, leg: Leg) -> bool:
        """Whether an inbound byte stream, which has no room for a header, is already recorded."""
        return leg.service in self._callees
