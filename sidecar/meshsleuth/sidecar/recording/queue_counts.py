"""Count the messages that are published to each queue of a broker, and those that are consumed.

Queues with nothing but an id for a name are left out. They come and go with their consumers.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.protocols.base import OTHER
from meshsleuth.contracts.protocols.messaging.work import UNNAMED
from meshsleuth.contracts.protocols.parts import Bound, Fanout, Message, Published
from meshsleuth.sidecar.calls.open_call import Route

MAX_QUEUES = 200
MAX_BINDINGS = 2000

_storable = lru_cache(maxsize=1024)(redact)


class QueueCounts:
    def __init__(self) -> None:
        self._counts: dict[str, dict[str, list[int]]] = defaultdict(dict)
        self._names: set[str] = set()
        self._bindings: dict[tuple[str, str], set[tuple[str, bytes]]] = defaultdict(set)
        self._fanouts: set[tuple[str, str]] = set()
        self._room = MAX_BINDINGS

    def note_routing(self, broker: str, fact: Bound | Fanout) -> None:
        exchange = broker, fact.exchange
        if isinstance(fact, Fanout):
            if len(self._fanouts) < MAX_BINDINGS:
                self._fanouts.add(exchange)
        elif fact.is_removed and not fact.exchange:
            self._forget_queue(broker, fact.queue)
        elif fact.queue == UNNAMED:
            pass
        elif self._room or (fact.is_removed and exchange in self._bindings):
            bindings = self._bindings[exchange]
            self._room += len(bindings)
            (bindings.discard if fact.is_removed else bindings.add)((fact.queue, fact.pattern))
            self._room -= len(bindings)
            if not bindings:
                del self._bindings[exchange]

    def _forget_queue(self, broker: str, queue: str) -> None:
        for (owner, exchange), bindings in list(self._bindings.items()):
            for pattern in [p for bound, p in bindings if (owner, bound) == (broker, queue)]:
                self.note_routing(broker, Bound(exchange, queue, pattern, is_removed=True))

    def published(self, route: Route, fact: Published) -> None:
        """A message to an exchange counts for the queues that we have seen being bound to it."""
        (message, key), broker = fact, route.service
        if not _counts_here(route):
            return
        if message.destination is None or (key is None and message.destination == UNNAMED):
            return
        queues = {message.destination}
        if key is not None:
            exchange, words = (broker, message.destination), key.split(b".")
            is_fanout = exchange in self._fanouts or message.destination == "amq.fanout"
            queues = {
                queue
                for queue, pattern in self._bindings.get(exchange, ())
                if is_fanout or _matches(pattern.split(b"."), words)
            }
        for queue in queues:
            self._of(broker, queue)[0] += message.records

    def consumed(self, route: Route, message: Message) -> None:
        if _counts_here(route) and message.destination and message.destination != UNNAMED:
            self._of(route.service, message.destination)[1] += message.records

    def _of(self, broker: str, queue: str) -> list[int]:
        name = _storable(queue)
        if len(self._names) < MAX_QUEUES:
            self._names.add(name)
        return self._counts[broker].setdefault(name if name in self._names else OTHER, [0, 0])

    def take(self) -> dict[str, dict[str, tuple[int, int]]]:
        """Return each broker's counts since the last time."""
        counts, self._counts = self._counts, defaultdict(dict)
        return {b: {queue: (n[0], n[1]) for queue, n in own.items()} for b, own in counts.items()}


def _counts_here(route: Route) -> bool:
    """As with calls, a broker's own sidecar counts if it has one."""
    return route.inbound or not route.meshed


def _matches(pattern: Sequence[bytes], words: Sequence[bytes]) -> bool:
    """In AMQP, `*` stands for one word and `#` for any number."""
    reached = {0}
    for part in pattern:
        if part == b"#":
            reached = set(range(min(reached, default=len(words) + 1), len(words) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(words) and part in (b"*", words[at])}
    return len(words) in reached
