"""Count each service's calls, second by second."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from meshsleuth.contracts.metrics.latencies import bucket_of
from meshsleuth.contracts.records import Sample
from meshsleuth.sidecar.recording.queue_counts import QueueCounts

_FORGET_AFTER_S = 300


@dataclass(slots=True)
class _Counts:
    calls: int = 0
    failed: int = 0
    latencies: Counter[int] = field(default_factory=Counter)


class TrafficCounts:
    """Covers our own service, and the callees that have no sidecar to count for them."""

    def __init__(self, service: str, instance: str, now: float) -> None:
        self._service = service
        self._instance = instance
        self._since = now
        self._refused = 0
        self.queues = QueueCounts()
        self._counts: dict[str, _Counts] = defaultdict(_Counts)
        self._last_called: dict[str, float] = {}

    def count(self, service: str, failed: bool, duration_ms: float | None) -> None:
        counts = self._counts[service]
        counts.calls += 1
        counts.failed += failed
        if duration_ms is not None:
            counts.latencies[bucket_of(duration_ms)] += 1

    def take_samples(
        self, now: float, resources: dict[str, float], refused_so_far: int
    ) -> Iterator[Sample]:
        refused, self._refused = refused_so_far - self._refused, refused_so_far
        counts, self._counts = self._counts, defaultdict(_Counts)
        span_s, self._since = now - self._since, now
        recent = {s: at for s, at in self._last_called.items() if at > now - _FORGET_AFTER_S}
        queues = self.queues.take()
        self._last_called = recent | dict.fromkeys([self._service, *counts, *queues], now)
        for service in self._last_called:
            seen = counts[service]
            yield Sample(
                service,
                self._instance,
                now - min(span_s, 1) / 2,
                span_s,
                seen.calls,
                seen.failed,
                dict(seen.latencies),
                resources if service == self._service else {},
                refused_connections=refused if service == self._service else 0,
                queues=queues.get(service, {}),
            )
