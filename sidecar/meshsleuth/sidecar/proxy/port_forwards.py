"""Tell a user's `kubectl port-forward` from a pod's connection to itself.

The node's runtime makes a forwarded connection on the pod's loopback, as root. The kernel cannot
tell that from one that a process of the pod makes as root, so the rules redirect both, at the ports
that a Service leads to. The first is a request from outside. The second is passed on unrecorded.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.launching.messages import Owners
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.otlp.export_reader import OTLP_INTAKE

_ANSWER_TIMEOUT_S = 0.5

type FindInode = Callable[[Address, Address], int | None]
type FindOwners = Callable[[list[int]], Awaitable[Owners | None]]


class PortForwards:
    def __init__(self, service: str, inode_of: FindInode, find_owners: FindOwners) -> None:
        self._service = service
        self._find_owners = find_owners
        self._inode_of = inode_of

    async def route(self, client: Address, target: Address) -> Route:
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                if await self._is_forwarded(client, target):
                    return Route(True, self._service, target)
        # Like an export to the pod's own collector, it is no call of the stack.
        return Route(False, OTLP_INTAKE, target)

    async def _is_forwarded(self, client: Address, target: Address) -> bool:
        if not (inode := self._inode_of(client, target)):
            return False
        owners = await self._find_owners([inode])
        is_foreign = bool(owners and owners.processes and not owners.by_inode)
        # A process of the pod may have closed its end, or ended, while we asked.
        return is_foreign and self._inode_of(client, target) == inode
