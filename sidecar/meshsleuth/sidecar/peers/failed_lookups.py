"""Find the host names that did not resolve for a request that failed.

A service with a wrong host name in a setting makes no connection, so only DNS shows the cause. A
lookup carries no id, and is matched by time: it counts for each request that was in flight. Many
services also look up a name that they can do without, such as that of a missing metrics agent. So
a name is left out for an operation that has been seen to pass without it.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from meshsleuth.common.redaction import host_without_tokens, redact
from meshsleuth.contracts.records import UNRESOLVED
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.peers.dns_packets import DnsEvent

_ONE_LOOKUP_S = 1.0
"""A resolver that tries both IP versions and its search domains is done within this."""
_UNANSWERED_AFTER_S = 0.5
"""A judgement: a request that has waited this long for DNS was held up by it."""
_RESOLVER_TIMEOUT_S = 5.0
"""The default of glibc, musl and Go. A question that is older than this has been given up."""
_NEGATIVE_CACHE_S = 10.0
"""Java's default. For so long, requests fail with no lookup of their own."""
_OPTIONAL_AFTER_PASSES, _OPTIONAL_AFTER_S = 3, 2.0
"""A judgement. One pass may only have been in flight beside the request that needed the name."""
_MAX_NAMES, _MAX_OPERATIONS = 64, 256
_MOST_SHOWN, _LONGEST_SHOWN = 2, 100
_UNPRINTABLE = re.compile(r"[^ -~]")


@dataclass(slots=True)
class _Unresolved:
    failed_at: float = -math.inf
    waits_since: float = math.inf
    asked_at: float = -math.inf
    passes: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By operation: how many requests have passed without it since one failed, and since when."""
    optional_for: set[str] = field(default_factory=set)
    needed_by: set[str] = field(default_factory=set)
    """The operations whose latest request failed for want of it."""

    def held_up(self, started: float, now: float) -> bool:
        return self.failed_at >= started or (
            now - max(self.waits_since, started) >= _UNANSWERED_AFTER_S
            and self.asked_at > started - _RESOLVER_TIMEOUT_S
        )

    def note_pass(self, operation: str, now: float) -> None:
        if len(self.passes) + len(self.optional_for) < _MAX_OPERATIONS or operation in self.passes:
            count, since = self.passes.get(operation, (0, now))
            self.passes[operation] = count + 1, since
            if count + 1 >= _OPTIONAL_AFTER_PASSES and now - since >= _OPTIONAL_AFTER_S:
                self.optional_for.add(operation)


class FailedLookups:
    def __init__(self, read: Callable[[], Iterable[DnsEvent]], clock: Callable[[], float]) -> None:
        self._read = read
        self._clock = clock
        self._names: dict[str, _Unresolved] = {}
        """The one that was heard of last comes last."""
        self._ipv6_resolved_at: dict[str, float] = {}
        self._failed_at = -math.inf

    def catch_up(self) -> None:
        now = self._clock()
        for name, kind in self._read():
            if kind in ("resolved", "resolved_ipv6"):
                self._forget(name, now)
                if kind == "resolved_ipv6":
                    _put_last(self._ipv6_resolved_at, name, now)
                continue
            state = self._names.get(name) or _Unresolved()
            _put_last(self._names, name, state)
            if kind == "asked":
                state.waits_since, state.asked_at = min(state.waits_since, now), now
            elif now - self._ipv6_resolved_at.get(name, -math.inf) < _ONE_LOOKUP_S:
                del self._names[name]
            else:
                state.waits_since = math.inf
                state.failed_at = self._failed_at = now

    def _forget(self, resolved: str, now: float) -> None:
        """`db.a.example` fails on the resolver's way to `db.b.example`, or to `db`."""
        self._names.pop(resolved, None)
        if now - self._failed_at < _ONE_LOOKUP_S:
            host = resolved.partition(".")[0]
            for name, state in list(self._names.items()):
                if now - state.failed_at < _ONE_LOOKUP_S and name.partition(".")[0] == host:
                    del self._names[name]

    def note_pass(self, request: OpenCall) -> None:
        if not self._names:
            return
        now = self._clock()
        is_quick = now - request.started < _UNANSWERED_AFTER_S
        if is_quick and now - self._failed_at > _NEGATIVE_CACHE_S:
            return
        for state in self._names.values():
            state.needed_by.discard(request.operation)
            if state.held_up(request.started, now):
                state.note_pass(request.operation, now)

    def names_for_failure(self, request: OpenCall) -> list[str]:
        """Return them as the service wrote them, with no search domain, the latest first."""
        # The service may have answered, or died, before the event loop has read its lookup.
        self.catch_up()
        now, operation, names = self._clock(), request.operation, []
        for name, state in reversed(self._names.items()):
            is_cached = operation in state.needed_by and now - state.failed_at < _NEGATIVE_CACHE_S
            if operation not in state.optional_for and (
                is_cached or state.held_up(request.started, now)
            ):
                state.passes.clear()
                if len(state.needed_by) < _MAX_OPERATIONS:
                    state.needed_by.add(operation)
                names.append(name)
        return [name for name in names if not any(name.startswith(f"{n}.") for n in names)]


def _put_last[Value](by_name: dict[str, Value], name: str, value: Value) -> None:
    by_name.pop(name, None)
    by_name[name] = value
    if len(by_name) > _MAX_NAMES:
        del by_name[next(iter(by_name))]


def reason_with(names: list[str], reason: str) -> str:
    shown = " or ".join(f"'{_storable(name)}'" for name in names[:_MOST_SHOWN])
    return f"{UNRESOLVED} {shown} ({reason})"


def _storable(name: str) -> str:
    """A wrong setting may put a whole URL, with its password, in the place of a host."""
    host = redact(host_without_tokens(_UNPRINTABLE.sub("?", name.rpartition("@")[2])))
    return host if len(host) <= _LONGEST_SHOWN else f"{host[:_LONGEST_SHOWN]}..."
