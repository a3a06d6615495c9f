"""Find out which of the service's processes holds each of its connections.

php-fpm, gunicorn, Apache and Celery serve one request in each process. The process that calls a
database then also holds the socket on which its request came, which links the two with no header.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from meshsleuth.contracts.launching.messages import Owners
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.linking.linker import Linker

MAX_WAIT_S = 0.05
"""A call waits for the answer, which usually takes under a millisecond."""
_ANSWER_TIMEOUT_S = 2.0
_ASK_AGAIN_S = 0.5
"""A new process may take this long to be listed."""
_QUICK_TRIES = 3
"""A look-up misses a connection in the middle of its handshake, or of `accept`."""
_REST_S = 5.0
_USELESS_ANSWERS = 20
_MAX_PER_SECOND = 1000
_MAX_HELD_BY_A_SERIAL_PROCESS = 4
_CLOSED = -1

type InodeOf = Callable[[Route], int | None]
"""Gives the inode of the service's socket: zero until it is accepted, None if it is gone."""
type FindOwners = Callable[[list[int]], Awaitable[Owners | None]]


class SocketOwners:
    def __init__(self, linker: Linker, clock: Callable[[], float]) -> None:
        self._linker = linker
        self._clock = clock
        self._is_enabled = False
        self._useless = self._asked = self._second = 0
        self._questions: set[asyncio.Task[None]] = set()

    def enable(self, inode_of: InodeOf, find: FindOwners) -> None:
        self._inode_of, self._find, self._is_enabled = inode_of, find, True

    def is_due(self, route: Route) -> bool:
        """Say whether the next call on this outbound connection needs a look-up."""
        linker = self._linker
        if not self._is_enabled or linker.carries_ids.get(route.upstream.port):
            return False
        is_resting = self._clock() < linker.lookups_rest_until
        return not is_resting and linker.is_busy and bool(self._unknown(route))

    def _unknown(self, route: Route) -> list[Route]:
        asked_before = self._clock() - _ASK_AGAIN_S
        if route.process is None and route.process_asked_at > asked_before:
            return []
        inbound = [request.route for request in self._linker.requests()]
        # If so, this process may just have accepted one of those that were waiting.
        holds_none = route.process is None or all(one.process != route.process for one in inbound)
        return [
            one
            for one in (route, *inbound)
            if (one.process is None and one.process_asked_at < asked_before)
            or (holds_none and one.inbound and _may_be_waiting(one))
        ]

    async def look_up(self, route: Route) -> None:
        now, sockets = self._clock(), []
        self._count(now)
        with suppress(OSError):
            for one in self._unknown(route):
                one.process_asked_at = now
                inode = self._inode_of(one)
                # Zero until the answer comes, so that another process's call asks for itself.
                one.process = 0 if inode is not None and one.inbound else None
                one.process_misses += inode is None
                sockets += [(one, inode)] if inode else []
        if sockets:
            question = asyncio.create_task(self._ask(route, sockets))
            self._questions.add(question)
            question.add_done_callback(self._questions.discard)
            await asyncio.wait([question], timeout=MAX_WAIT_S)

    async def _ask(self, route: Route, sockets: list[tuple[Route, int]]) -> None:
        """On a busy host the answer may be too late for this call, but not for the next."""
        owners = None
        with suppress(OSError, TimeoutError):
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                owners = await self._find([inode for _, inode in sockets])
        for one, inode in sockets:
            one.process = one.process or (owners.by_inode.get(inode) if owners else None)
            one.process_misses += one.process is None
        with suppress(OSError):
            self._forget_closed(route)
        self._weigh(route, owners)

    def _forget_closed(self, route: Route) -> None:
        """A process takes its next request while the last one's response is still on its way."""
        inbound = (request.route for request in self._linker.requests())
        held = [other for other in inbound if route.process and other.process == route.process]
        for other in held[1:] if len(held) <= _MAX_HELD_BY_A_SERIAL_PROCESS else ():
            if not self._inode_of(other):
                other.process = _CLOSED

    def _count(self, now: float) -> None:
        self._asked = self._asked + 1 if int(now) == self._second else 1
        self._second = int(now)
        if self._asked >= _MAX_PER_SECOND:
            self._linker.lookups_rest_until = self._second + 1

    def _weigh(self, route: Route, owners: Owners | None) -> None:
        """If one process serves all requests, as in Node or Go, it shows nothing to know which."""
        holders = [request.route.process for request in self._linker.requests()]
        if len(holders) > 1:
            self._useless = self._useless + 1 if set(holders) == {route.process} else 0
        if owners is None or owners.processes == 1 or self._useless >= _USELESS_ANSWERS:
            self._linker.lookups_rest_until = self._clock() + _REST_S
            self._useless = _USELESS_ANSWERS // 2


def _may_be_waiting(route: Route) -> bool:
    return route.process == 0 or (route.process is None and route.process_misses < _QUICK_TRIES)
