"""The operations of one service.

A request is named twice. `name` gives the name that faults and checks go by while the request
is in flight, and learns nothing. `learn` gives the name that is stored, once the answer has
shown whether the page exists. So a scan for missing pages leaves the real names as they are.
"""

import re
from collections import Counter
from collections.abc import Iterable

from meshsleuth.contracts.naming.collapsing import Collapser, Reach, is_namespace
from meshsleuth.contracts.naming.paths import grpc_method, path_of, template_of
from meshsleuth.contracts.naming.renaming import merge_entry, routes_entry
from meshsleuth.contracts.naming.routes import Routes
from meshsleuth.contracts.naming.spelling import (
    MAX_OPERATION_LENGTH,
    MAX_OPERATIONS,
    NOT_FOUND_OPERATION,
    OTHER_OPERATION,
)
from meshsleuth.contracts.protocols import grpc

_MISSING_STATUSES = frozenset({404, 405, 410, 414, 421, 501, 505})
"""They say that the server has no such page or method."""
_UNIMPLEMENTED = grpc.NAMES.index("UNIMPLEMENTED")
_MAX_REMEMBERED_PATHS = 2048
_LONGEST_PATH = 16 * MAX_OPERATION_LENGTH
"""A long token shrinks to `{id}`, so a path may be far longer than its name."""
_MAX_UNCONFIRMED = 4 * MAX_OPERATIONS
"""A sidecar keeps some state for each name that a call had in flight, so those are bounded too."""
_MAX_MISSING = MAX_OPERATIONS // 10
_MISSES_TO_BE_NAMED = 10
"""A scanner asks for a page once or twice. A caller whose endpoint was removed keeps asking."""
_FREELY_ADMITTED, _REQUESTS_FOR_RESERVE = MAX_OPERATIONS * 4 // 5, 3
"""The last names go only to pages that are asked for again, in case the server answers any path."""
_MISSING_RECORD = re.compile(r"\S+ /(?:[^{/][^{]*/\{id\})?")
"""A 404 for `/quotes/7` most likely means that there is no such quote, and not no such page."""


class OperationNamer:
    def __init__(self, routes: Iterable[str] = ()) -> None:
        self._routes = Routes(routes)
        self._configured = set(self._routes)
        """The names that the user wrote. They need no proof, and are never merged."""
        self._hits: Counter[str] = Counter()
        self._by_path: dict[str, str] = {}
        self._unconfirmed: set[str] = set()
        self._requests_for_unnamed: Counter[str] = Counter()
        self._named_missing: set[str] = set()
        self._collapser = Collapser()
        self.renames: dict[str, str] = routes_entry(self._routes)
        """The entries that `Renaming` reads, until they have been stored."""

    def expect(self, operation: str) -> None:
        """Take an operation that a check or a fault names as one that exists."""
        if operation not in self._configured:
            self._configured.add(operation)
            self._collapser.expect(operation)
            self.renames[operation] = operation
            self._by_path.clear()

    def knows(self, operation: str) -> bool:
        return operation in self._hits or operation in self._configured

    def name(self, method: str, target: str) -> str:
        """Name an HTTP request that has not been answered yet."""
        request = f"{method} {path_of(target)}"
        if (operation := self._by_path.get(request)) is not None:
            return operation
        template, operation = self._names_of(request)
        if template != operation and (place := self._collapser.doubtful_place(template, operation)):
            # Each such request is counted, so this path is not remembered.
            if self._collapser.regains_name(*place):
                operation = self._collapser.apply(template)
                self.renames[operation] = operation
            return self.for_now(operation)
        if not self.knows(operation):
            return self.for_now(operation)
        if len(self._by_path) >= _MAX_REMEMBERED_PATHS:
            self._by_path.clear()
        if len(request) <= MAX_OPERATION_LENGTH:
            self._by_path[request] = operation
        return operation

    def learn(self, name: str, method: str, target: str, status: int | None) -> str:
        """Take in the answer to the request that was given `name`, and return its final name."""
        if name in self._hits:
            self._hits[name] += 1
            return name
        if name in self._configured:
            return name
        _, operation = self._names_of(f"{method} {path_of(target)}")
        if self.knows(operation):
            return self.admit(operation)
        if status in _MISSING_STATUSES:
            return self._missing(operation)
        if len(self._hits) >= _FREELY_ADMITTED and self._count(operation) < _REQUESTS_FOR_RESERVE:
            return OTHER_OPERATION
        operation = self.admit(operation)
        if operation != OTHER_OPERATION and self._collapser.learn(operation, self._hits):
            self._rename()
            return self._collapser.apply(operation)
        return operation

    def name_rpc(self, target: str) -> str:
        """As `name`, for gRPC."""
        return target if target in self._hits else self.for_now(grpc_method(target))

    def learn_rpc(self, target: str, status: int | None, grpc_status: int | None) -> str:
        """As `learn`, for gRPC."""
        operation = target if target in self._hits else grpc_method(target)
        is_missing = grpc_status == _UNIMPLEMENTED or status in _MISSING_STATUSES
        if is_missing and not self.knows(operation):
            # UNIMPLEMENTED is a failure, whose row in the ranking should name the method at once.
            return self._name_missing(operation)
        return self.admit(operation)

    def admit(self, operation: str) -> str:
        """Return the operation, or `{other}` once the service has too many."""
        if operation in self._configured:
            return operation
        if operation not in self._hits and (
            len(self._hits) >= MAX_OPERATIONS
            or len(operation) > MAX_OPERATION_LENGTH
            or operation == OTHER_OPERATION
        ):
            return OTHER_OPERATION
        self._hits[operation] += 1
        return operation

    def _names_of(self, request: str) -> tuple[str, str]:
        """Return a request's name before and after the merges that have been learned."""
        if route := self._routes.match(request):
            return route, route
        method, _, path = request.partition(" ")
        template = template_of(method, path) if len(path) <= _LONGEST_PATH else OTHER_OPERATION
        if template in self._hits or template in self._configured or template == OTHER_OPERATION:
            return template, template
        operation = self._collapser.apply(template)
        if len(operation) > MAX_OPERATION_LENGTH:
            return OTHER_OPERATION, OTHER_OPERATION
        return template, operation

    def for_now(self, operation: str) -> str:
        """Return a name for a call in flight, with no proof that the operation exists."""
        if len(self._unconfirmed) < _MAX_UNCONFIRMED and len(operation) <= MAX_OPERATION_LENGTH:
            self._unconfirmed.add(operation)
        is_allowed = operation in self._unconfirmed or self.knows(operation)
        return operation if is_allowed else OTHER_OPERATION

    def _count(self, operation: str) -> int:
        if len(self._requests_for_unnamed) >= _MAX_REMEMBERED_PATHS:
            self._requests_for_unnamed.clear()
        self._requests_for_unnamed[operation] += 1
        return self._requests_for_unnamed[operation]

    def _missing(self, operation: str) -> str:
        if self._count(operation) >= _MISSES_TO_BE_NAMED or _MISSING_RECORD.fullmatch(operation):
            return self._name_missing(operation)
        return operation if operation in self._named_missing else NOT_FOUND_OPERATION

    def _name_missing(self, operation: str) -> str:
        if len(self._named_missing) < _MAX_MISSING and len(operation) <= MAX_OPERATION_LENGTH:
            self._named_missing.add(operation)
        return operation if operation in self._named_missing else NOT_FOUND_OPERATION

    def _rename(self) -> None:
        before, self._hits = self._hits, Counter()
        for old, count in before.items():
            is_fixed = " /" not in old or old in self._configured
            new = old if is_fixed else self._collapser.apply(old)
            self._hits[new] += count
            if new != old:
                self.renames[old] = new
        for prefix, merge in self._collapser.merges.items():
            # A merge in a namespace may be a scan's doing, and must not outlive this sidecar.
            if merge.reach > Reach.OBVIOUS and not is_namespace(prefix):
                self.renames |= merge_entry(prefix, merge)
        self._collapser.relearn(self._hits)
        self._by_path.clear()
