"""The commands and events that our layers add to mitmproxy's own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import Layer


class ResetConnections(commands.Command):
    """End both connections with RST, after what was already sent."""


class CloseConnections(commands.Command):
    """End both connections in order, after what was already sent."""


class UseStockLayer(commands.Command):
    """From here on, reach the server through mitmproxy's own HTTP layer and the user's addons."""


class HandOver(commands.Command):
    """From here on, another layer carries the connection."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer


class Wait(commands.ConnectionCommand):
    """Pause what comes from one connection. The other direction goes on."""

    blocking = True

    def __init__(self, connection: Connection, work: Callable[[], Awaitable[Any]]) -> None:
        super().__init__(connection)
        self.work = work


@dataclass(repr=False)
class WaitCompleted(events.CommandCompleted):
    command: Wait
    reply: Any


@dataclass
class ConnectionBroken(events.ConnectionEvent):
    """A reset, or a failure to connect. mitmproxy reports both as an orderly close."""

    reason: str
