"""Give spans the names that only other spans can show, with the namer that sidecars use."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import cast

from meshsleuth.contracts.naming import OperationNamer
from meshsleuth.contracts.naming.spelling import MAX_OPERATIONS
from meshsleuth.contracts.records import Span
from meshsleuth.contracts.spans.operations import RawPath
from meshsleuth.contracts.spans.peers import rpc_service_in
from meshsleuth.contracts.spans.reader import SENDING_KINDS, Reading

_NO_METHOD = "ANY"
"""The namer needs a method, and a span that is named by its path alone has none."""
_MAX_RPC_SERVICES = 10_000
"""Bounds the memory of a live diagnoser, at five for each service that it admits."""


class _Service:
    def __init__(self) -> None:
        self.served = OperationNamer()
        self.called = OperationNamer()
        """Apart, because a request that both ends report would look like a value that repeats."""
        self.routes: set[str] = set()

    def note_route(self, route: str) -> None:
        if route not in self.routes and len(self.routes) < MAX_OPERATIONS:
            self.routes.add(route)
            self.served.expect(route)
            self.called.expect(route)


class SpanNamer:
    def __init__(self) -> None:
        self._services: dict[str, _Service] = defaultdict(_Service)
        self._rpc_servers: dict[str, set[str]] = defaultdict(set)
        """For an RPC service such as `shop.Cart`, the services that have been seen to serve it."""

    def rename(self, readings: Iterable[Reading]) -> None:
        """Learn from all of these spans, and then change their names and peers to the result."""
        unrouted: list[tuple[Span, RawPath]] = []
        clients = []
        for reading in readings:
            span, raw_path = reading
            if span.peer:
                clients.append(span)
            if raw_path is None:
                self._note(span)
            elif span.kind != "internal" or span.parent is None:
                unrouted.append(cast("tuple[Span, RawPath]", reading))
        for span in clients:
            servers = self._rpc_servers.get((span.peer or "").lower(), ())
            if len(servers) == 1:
                (span.peer,) = servers
        # In the order of time, so that no name depends on how a file happens to be sorted.
        unrouted.sort(key=lambda reading: reading[0].start_ns)
        for span, (method, path) in unrouted:
            namer, method = self._namer_of(span), method or _NO_METHOD
            span.name = namer.learn(namer.name(method, path), method, path, span.status)
        for span, (method, path) in unrouted:
            namer = self._namer_of(span)
            # A name that the namer does not know has since been merged, or was a missing page.
            if not namer.knows(span.name):
                name = namer.name(method or _NO_METHOD, path)
                span.name = name if namer.knows(name) else span.name
            span.name = sys.intern(_spelled(span.name))

    def take_renames(self) -> dict[str, str]:
        """Return the operations that have merged since the last time, as `Renames` takes them."""
        renames = {}
        for name, service in self._services.items():
            for namer in (service.called, service.served):
                for old, new in namer.renames.items():
                    renames[f"{name} {_spelled(old)}"] = _spelled(new)
                namer.renames.clear()
        return renames

    def _note(self, span: Span) -> None:
        if span.kind != "server":
            return
        if " /" in span.name:
            self._services[span.service].note_route(span.name)
        elif len(self._rpc_servers) < _MAX_RPC_SERVICES and (rpc := rpc_service_in(span.name)):
            self._rpc_servers[rpc.lower()].add(span.service)

    def _namer_of(self, span: Span) -> OperationNamer:
        service = self._services[span.peer or span.service]
        return service.called if span.kind in SENDING_KINDS else service.served


def _spelled(operation: str) -> str:
    return operation.removeprefix(f"{_NO_METHOD} ")
