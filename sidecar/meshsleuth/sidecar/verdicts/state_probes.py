"""State probes: a GET to the service after a call, to see what the call did."""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote

import jmespath
from jmespath.exceptions import JMESPathError

from meshsleuth.common.addresses import Address
from meshsleuth.common.http_client import fetch
from meshsleuth.contracts.config import PLACEHOLDER
from meshsleuth.sidecar.calls.messages import MAX_BODY_BYTES, Message
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.supervision import Threads
from meshsleuth.sidecar.verdicts.check_inputs import CannotRunError, View, message_view

TIMEOUT_S = 2.0
_BORROWED_HEADERS = ("host", "authorization", "cookie")
_READ_ONLY_METHODS = ("GET", "HEAD", "OPTIONS")


def fill_in(template: str, scope: View) -> tuple[str, list[str]]:
    """Return the probe's path, and the values that went into it."""
    values: list[str] = []

    def value_of(placeholder: re.Match[str]) -> str:
        value = scope["request"]["params"].get(placeholder[1])
        try:
            value = jmespath.search(placeholder[1], scope) if value is None else value
        except (JMESPathError, TypeError):
            raise CannotRunError from None
        if not isinstance(value, str | int | float) or value in (".", ".."):
            raise CannotRunError
        values.append(str(value))
        return quote(str(value), safe="")

    return PLACEHOLDER.sub(value_of, template), values


class Prober:
    def __init__(self, at_once: int) -> None:
        # The socket's time-out starts again with each byte, so the whole has a limit too.
        self._threads = Threads("probe", size=at_once, timeout_s=2 * TIMEOUT_S)

    async def get(self, upstream: Address, path: str, request_headers: dict[str, Any]) -> View:
        headers = {n: request_headers[n] for n in _BORROWED_HEADERS if n in request_headers}
        try:
            state = await self._threads.run(partial(_get, upstream, path, headers))
        except (OSError, ValueError):
            raise CannotRunError from None
        if state["status"] >= 500 or "body" not in state:
            raise CannotRunError
        return state


def _get(upstream: Address, path: str, headers: dict[str, str]) -> View:
    response = fetch(
        f"http://{upstream}{path}",
        headers=headers,
        timeout_s=TIMEOUT_S,
        max_bytes=MAX_BODY_BYTES + 1,
        follow_redirects=False,
    )
    message = Message(keep_body=True)
    message.headers = [(n.encode(), v.encode("latin-1")) for n, v in response.headers.items()]
    message.add(response.body)
    message.complete = True
    return {"status": response.status, **message_view(message)}


class WriteLog:
    """The recent writes to one service.

    A probe cannot tell a wrong state from one that another request has just changed. So a failed
    probe is skipped if it overlapped with a write that names the same values.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._writes: deque[tuple[OpenCall, Message]] = deque(maxlen=1024)

    def note(self, call: OpenCall) -> None:
        if call.method in _READ_ONLY_METHODS:
            return
        horizon = self._clock() - 2 * TIMEOUT_S
        while self._writes and (self._writes[0][0].ended or horizon) < horizon:
            self._writes.popleft()
        if call.request is None or call.request.body is None:
            call.request = Message(keep_body=True)
        self._writes.append((call, call.request))

    def raced(self, call: OpenCall, values: list[str]) -> bool:
        names = [re.compile(rf"(?<!\w){re.escape(value)}(?!\w)") for value in values]
        for other, request in self._writes:
            if other is call or (other.ended is not None and other.ended < call.started):
                continue
            text = f"{other.target} {(request.body or b'').decode(errors='replace')}"
            if not request.complete or all(name.search(text) for name in names):
                return True
        return False
