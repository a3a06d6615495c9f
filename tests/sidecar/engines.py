"""A sidecar's engine on real sockets, in a thread of the test's own process."""

import asyncio
import socket
import sys
import threading
import time
from dataclasses import replace

import uvloop
from mitmproxy.master import Master

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.faults.registry import KINDS
from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.contracts.protocols.registry import DECODERS
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.selection import LayerSelector
from meshsleuth.sidecar.proxy.connection_handler import Engine
from meshsleuth.sidecar.proxy.sockets import receive_little
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for
from tests.support.harness import free_port, missing


class RunningEngine:
    def __init__(self, decoders=DECODERS):
        if sys.platform != "linux":
            missing("transparent mode's socket options need Linux")
        self._records = []
        outbox = Outbox("boot")
        outbox.add = lambda _, record: self._records.append(record)
        self.monitor = monitor_for("app", outbox, time.monotonic)
        self.loop = uvloop.new_event_loop()
        self.errors = []
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.engine = self.call(lambda: Engine(Master(None), LayerSelector(self.monitor, decoders)))

    @property
    def calls(self):
        return [record for record in self._records if isinstance(record, Call)]

    def start(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def call(self, function):
        async def work():
            return function()

        return self.start(work()).result(20)

    def port_to(self, upstream, *, inbound, peer="127.0.0.1"):
        """Listen for connections that are carried as in transparent mode, or with no peer not."""
        port = free_port()
        route = Route(inbound, "app" if inbound else "other", Address("127.0.0.1", upstream), peer)
        if peer:
            sock = socket.create_server(("127.0.0.1", port))
            if not inbound:
                receive_little(sock)
            listening = self.engine.listen_on(sock, lambda _: replace(route))
        else:
            address = Address("127.0.0.1", port)
            listening = self.engine.listen_at(
                address, lambda _: replace(route), outbound=not inbound
            )
        self.start(listening).result(20)
        return port

    def inject(self, kind, operation=None, service="app", **parameters):
        """Put one rule in force, in the place of any other."""
        rule = Rule("id", KINDS[kind](**parameters), service, 60, operation)
        self.clear_faults()
        self.call(lambda: self.monitor.faults.replace([rule], 0, time.monotonic()))

    def clear_faults(self):
        self.call(lambda: self.monitor.faults.replace([], 0, time.monotonic()))

    def handlers(self):
        return self.call(lambda: list(self.engine.connections))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call(self.engine.stop_listening)
        self.call(lambda: [handler.abort() for handler in list(self.engine.connections)])
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        assert not self.errors
