"""Deliver what a container wrote just before it exited."""

import asyncio
import time

from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.proxy.connection_handler import ConnectionHandler, Engine

_POLL_S = 0.005
_LAST_ANSWERS_TIMEOUT_S = 0.25

_LAST_BYTES_TIMEOUT_S = 5.0


async def deliver_last_bytes(engine: Engine, monitor: Monitor) -> None:
    """For a sidecar whose container has exited. The engine removes its interface in a moment."""
    exited = time.monotonic()
    engine.stop_listening()
    while (waited_s := time.monotonic() - exited) < _LAST_BYTES_TIMEOUT_S:
        await asyncio.sleep(_POLL_S)
        for handler in list(engine.connections):
            awaits_answer = any(call.ended is None for call in handler.open_calls())
            if _is_delivered(handler) and not (
                awaits_answer and waited_s < _LAST_ANSWERS_TIMEOUT_S
            ):
                _end_calls(handler, monitor)
                handler.close(reset=False)
        if not (engine.connections or monitor.oracle.judging):
            return
    for handler in list(engine.connections):
        _end_calls(handler, monitor)
        handler.abort()


def _is_delivered(handler: ConnectionHandler) -> bool:
    """Whether the container's bytes, and the close that followed them, have all gone out."""
    remote = handler.client if handler.route.inbound else handler.server
    return remote.finished and remote.state == "open" and not remote.bytes_to_send()


def _end_calls(handler: ConnectionHandler, monitor: Monitor) -> None:
    for call in handler.open_calls():
        if handler.route.inbound:
            monitor.unanswered(call, "closed without a response")
        else:
            monitor.out_of_sight(call)
