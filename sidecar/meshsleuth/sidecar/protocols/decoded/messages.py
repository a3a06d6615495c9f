"""Follow the messages on one connection to a broker: what is published, delivered and settled."""

from collections.abc import Sequence

from meshsleuth.contracts.protocols.base import Decoder
from meshsleuth.contracts.protocols.messaging.celery import CONTROL_MESSAGE
from meshsleuth.contracts.protocols.messaging.work import GIVEN_BACK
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
    has_seen_any = _is_lost = False

    def __init__(self, route: Route, monitor: Monitor, calls: ExchangeCalls) -> None:
        self._route = route
        self._monitor = monitor
        self._calls = calls

    def note(self, fact: Fact, exchange: Exchange | None) -> None:
        monitor, self.has_seen_any = self._monitor, True
        match fact:
            case Published(message) if exchange in self._calls.open:
                self._calls.published.setdefault(exchange, []).append(fact)
                if message.fingerprint and not self._route.inbound:
                    monitor.publications.note(message.fingerprint, self._calls.open[exchange])
            case Delivered(message):
                monitor.queues.consumed(self._route, message)
            case Acknowledged(tag, refusal) if work := monitor.works.by_tag.get(tag):
                self._settle(work, tag, refusal)
            case Released(tag) if work := monitor.works.by_tag.get(tag):
                self._release(work)
            case Bound() | Fanout():
                monitor.queues.note_routing(self._route.service, fact)

    def _settle(self, work: OpenCall, tag: object, refusal: str | None) -> None:
        works, now = self._monitor.works, self._monitor.clock()
        if refusal == GIVEN_BACK and not works.has_begun(work):
            # pika gives back what it had fetched ahead, and only then says that it is leaving.
            work.error = refusal
            works.set_aside(work, now)
            return
        del works.by_tag[tag]
        if works.acknowledge(work, now) or refusal:
            self._monitor.end_work(work, refusal)

    def _release(self, work: OpenCall) -> None:
        if self._monitor.works.has_begun(work) and not work.error:
            self._monitor.end_work(work)
        else:
            self._monitor.discard(work)

    def that_start_work(self, facts: Sequence[Fact]) -> list[Delivered]:
        """Only the consumer's own sidecar sees the calls that a message causes."""
        if self._route.inbound:
            return []
        return [fact for fact in facts if isinstance(fact, Delivered) and self._starts_work(fact)]

    def _starts_work(self, delivery: Delivered) -> bool:
        """What a request has fetched for itself is a part of that request."""
        if delivery.message == CONTROL_MESSAGE:
            return False
        poll = self._calls.open.get(delivery.polled_by) if delivery.polled_by else None
        is_for_request = poll and poll.parent and poll.parent.ended is None
        return delivery.starts_work and bool(delivery.message.task or not is_for_request)

    async def begin_works(
        self, deliveries: list[Delivered], decoder: Decoder
    ) -> dict[OpenCall, Delivered]:
        publishers = await self._monitor.publications.find([one.message for one in deliveries])
        if self._is_lost:
            return {}  # The broker sent these before it knew that the consumer had left.
        return {
            self._monitor.begin_work(self._route, type(decoder), delivery, publisher): delivery
            for delivery, publisher in zip(deliveries, publishers, strict=True)
        }

    def connection_lost(self, *, by_consumer: bool) -> None:
        """The broker will deliver again what this connection has not acknowledged.

        Both ends close, and a reset may follow. The consumer is at fault only if it was the first.
        """
        monitor, left_first = self._monitor, by_consumer and not self._is_lost
        self._is_lost = True
        if not self.has_seen_any:
            return
        # Celery on Redis acknowledges on another connection, so it can outlive a server's close.
        works = monitor.works.unacknowledged_on(self._route, with_celery_on_redis=by_consumer)
        first = next((work for work in works if not work.error), None)
        for work in works:
            if work.error:
                monitor.end_work(work, work.error)
            elif left_first and (work is first or monitor.works.has_begun(work)):
                work.progressed = monitor.clock()
                monitor.works.begin(work, work.progressed)
                monitor.unanswered(work, "the consumer left without acknowledging the message")
            else:
                self._release(work)
