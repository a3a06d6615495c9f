"""Follow the messages on one connection to a broker: what is published, delivered and settled."""

from collections.abc import Sequence

from meshsleuth.contracts.protocols.base import Decoder
from meshsleuth.contracts.protocols.parts import (
    Acknowledged,
    Bound,
    Delivered,
    Exchange,
    Fact,
    Fanout,
    Published,
    Released,
)
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.protocols.decoded.calls import ExchangeCalls


class BrokerMessages:
    def __init__(self, route: Route, monitor: Monitor, calls: ExchangeCalls) -> None:
        self._route = route
        self._monitor = monitor
        self._calls = calls

    def note(self, fact: Fact, exchange: Exchange | None) -> None:
        monitor = self._monitor
        match fact:
            case Published(message) if exchange in self._calls.open:
                self._calls.published.setdefault(exchange, []).append(fact)
                if message.fingerprint and not self._route.inbound:
                    monitor.publications.note(message.fingerprint, self._calls.open[exchange])
            case Delivered(message):
                monitor.count_consumed(self._route, message)
            case Acknowledged(tag, refusal) if work := monitor.works.by_tag.pop(tag, None):
                if monitor.works.acknowledge(work, monitor.clock()) or refusal:
                    monitor.end_work(work, refusal)
            case Released(tag) if work := monitor.works.by_tag.pop(tag, None):
                if monitor.works.has_begun(work):
                    monitor.end_work(work)
                else:
                    monitor.discard(work)
            case Bound() | Fanout():
                monitor.queues.note_routing(self._route.service, fact)

    def that_start_work(self, facts: Sequence[Fact]) -> list[Delivered]:
        """Only the consumer's own sidecar sees the calls that a message causes."""
        if self._route.inbound:
            return []
        return [fact for fact in facts if isinstance(fact, Delivered) and self._starts_work(fact)]

    def _starts_work(self, delivery: Delivered) -> bool:
        """What a request has fetched for itself is a part of that request."""
        poll = self._calls.open.get(delivery.polled_by) if delivery.polled_by else None
        is_for_request = poll and poll.parent and poll.parent.ended is None
        return delivery.starts_work and bool(delivery.message.task or not is_for_request)

    async def begin_works(self, deliveries: list[Delivered], decoder: Decoder) -> list[OpenCall]:
        publishers = await self._monitor.publications.find([one.message for one in deliveries])
        return [
            self._monitor.begin_work(self._route, type(decoder), delivery, publisher)
            for delivery, publisher in zip(deliveries, publishers, strict=True)
        ]

    def connection_lost(self, *, by_consumer: bool) -> None:
        """The broker will deliver again what this connection has not acknowledged."""
        monitor = self._monitor
        for place, work in enumerate(monitor.works.take_unacknowledged(self._route)):
            if by_consumer and (place == 0 or monitor.works.has_begun(work)):
                monitor.unanswered(work, "the consumer left without acknowledging the message")
            elif monitor.works.has_begun(work):
                monitor.end_work(work)
            else:
                monitor.discard(work)
