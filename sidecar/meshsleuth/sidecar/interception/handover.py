"""Keep the connections that go past a sidecar whole, as its table comes and goes.

The service sees a carried connection come from its client's address, with a port that we chose. The
kernel remembers that for two minutes after the close. If the client itself then uses that port for
a direct connection, the kernel *renumbers* it: NAT gives it another port. The busier the client,
the likelier that is. But NAT works only while some table asks for it, and in a pod ours is the only
one. So a renumbered connection breaks when our table goes, and an older connection breaks if our
table comes and renumbers it.

A kernel with no netlink interface to its connection tracking leaves us nothing to do.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress

from meshsleuth.common.addresses import Address
from meshsleuth.common.wording import counted
from meshsleuth.sidecar.interception.kernel import conntrack
from meshsleuth.sidecar.interception.kernel.conntrack import Ends, Entry
from meshsleuth.sidecar.interception.kernel.interfaces import read_interfaces
from meshsleuth.sidecar.interception.kernel.socket_table import UNFINISHED, tcp_sockets
from meshsleuth.sidecar.interception.own_ports import OWN_PORTS

logger = logging.getLogger(__name__)

_SWEEP_S = 0.25
_RENUMBERED_TIMEOUT_S = 10
"""Enough for a request. A pooled connection may never end, and its client opens another."""


def forget_earlier_sidecars() -> None:
    """Call this only while the namespace has no table of ours."""
    with suppress(OSError):
        found = list(conntrack.entries())
        with_nat = (one for one in found if one.has_nat and (one.is_closed or _is_carried(one)))
        conntrack.delete([*with_nat, *_ended_untracked(found)])


def forget_ended_connections() -> None:
    """Some of those that `reserve_ports` was given were closing just then."""
    with suppress(OSError):
        conntrack.delete(_ended_untracked(list(conntrack.entries())))


def _ended_untracked(entries: Collection[Entry]) -> list[Entry]:
    """The kernel takes these for open, so it would not redirect the next one between their ends."""
    if not (direct := [one for one in entries if not (one.has_nat or one.is_closed)]):
        return []
    own = set(read_interfaces().addresses)
    sockets = {(one.local, one.remote) for one in tcp_sockets(*UNFINISHED)}
    return [
        one
        for one in direct
        if own & {end.host for end in one.client} and sockets.isdisjoint((one.client, one.server))
    ]


def reserve_ports(connections: Collection[Ends], endpoints: Collection[Address]) -> None:
    """The kernel knows nothing of an idle older connection, and would let us take its port."""
    served = set(endpoints)
    with suppress(OSError):
        conntrack.track((remote, local) for local, remote in connections if local in served)


@asynccontextmanager
async def leaving() -> AsyncIterator[None]:
    """Within this, new connections may go direct. After it, the table may go."""
    await asyncio.to_thread(_sweep)
    sweeping = asyncio.create_task(_keep_sweeping())
    try:
        yield
    finally:
        sweeping.cancel()
    give_up = time.monotonic() + _RENUMBERED_TIMEOUT_S
    if count := await asyncio.to_thread(_sweep):
        logger.info("Waiting for %s to end.", counted(count, "renumbered connection"))
    while count and time.monotonic() < give_up:
        await asyncio.sleep(_SWEEP_S)
        count = await asyncio.to_thread(_sweep)


async def _keep_sweeping() -> None:
    took_s = 0.0
    while True:
        # A long table must leave time to carry the open connections.
        await asyncio.sleep(max(_SWEEP_S, took_s))
        started = time.monotonic()
        await asyncio.to_thread(_sweep)
        took_s = time.monotonic() - started


def _sweep() -> int:
    """Free the ports of closed connections, and count the renumbered ones that are open."""
    with suppress(OSError):
        found = [entry for entry in conntrack.entries() if entry.has_nat]
        conntrack.delete(entry for entry in found if entry.is_closed)
        return sum(_is_renumbered(entry) and not entry.is_closed for entry in found)
    return 0


def _is_carried(entry: Entry) -> bool:
    (source, destination), (server, seen_client) = entry.client, entry.server
    is_redirected = server != destination and server.port in OWN_PORTS
    leads_to_service = source.host == destination.host != seen_client.host
    return is_redirected or leads_to_service


def _is_renumbered(entry: Entry) -> bool:
    (source, destination), (server, seen_client) = entry.client, entry.server
    return server == destination and seen_client.host == source.host
