"""Remember the ids of requests that were answered some seconds ago, for the calls that come late.

Every request passes through here and few are asked for again. So each is one small string of
bytes, and they are forgotten a generation at a time.
"""

from collections import deque

import msgspec

from meshsleuth.contracts.protocols.http import Http
from meshsleuth.sidecar.calls.open_call import OpenCall, Route

MAX_REQUESTS = 30_000
_GENERATION = 2_000

_encode = msgspec.msgpack.Encoder().encode


class AnsweredIds:
    def __init__(self) -> None:
        self._newest: dict[str, bytes] = {}
        self._older: deque[dict[str, bytes]] = deque(maxlen=MAX_REQUESTS // _GENERATION - 1)

    def add(self, request: OpenCall) -> None:
        if len(self._newest) >= _GENERATION:
            self._older.appendleft(self._newest)
            self._newest = {}
        packed = _encode(
            (
                request.trace,
                request.root,
                request.id,
                request.flags,
                request.operation,
                request.started,
                request.ended,
            )
        )
        for carried in request.linking.carried_ids:
            self._newest[carried] = packed

    def find(self, carried: str, route: Route, since: float) -> OpenCall | None:
        """Return as much of the request as a late call needs, if it ended after `since`."""
        for generation in (self._newest, *self._older):
            if packed := generation.get(carried):
                trace, root, call_id, flags, operation, started, ended = msgspec.msgpack.decode(
                    packed
                )
                request = OpenCall(route, Http, "", "", operation, started, 0)
                request.trace, request.root, request.id = trace, root, call_id
                request.flags, request.ended = flags, ended
                return request if ended >= since else None
        return None
