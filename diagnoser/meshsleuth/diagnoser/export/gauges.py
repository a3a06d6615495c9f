"""The figures that Prometheus scrapes and that OTLP exports.

All are gauges over the last minute, read from Redis. So every diagnoser gives the same values,
and a late verdict never makes a counter fall.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import Final, NamedTuple, get_args

from redis.asyncio import Redis

from meshsleuth.contracts.api.ranking import Ranking, Status
from meshsleuth.contracts.metrics.latencies import quantile_ms
from meshsleuth.contracts.naming.spelling import OTHER_OPERATION
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.control.fleet import Fleet, read_fleet
from meshsleuth.diagnoser.counts.tallies import LOST, TOTAL, Operation, Tally
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.ranking.live import diagnose_window
from meshsleuth.diagnoser.storage.metric_series import read_samples
from meshsleuth.diagnoser.storage.windows import read_window
from meshsleuth.diagnoser.transactions.assembly import Outcome

WINDOW_S: Final = 60
MAX_SERVICES: Final = 200
MAX_OPERATIONS: Final = 1000
"""The busiest keep their names in labels, and the rest are added up."""
MAX_SUSPECTS: Final = 10
_FRESH_S = 2.0


class Gauge(NamedTuple):
    name: str
    unit: str
    description: str
    labels: tuple[str, ...] = ()


CALLS = Gauge("calls", "1/s", "Calls, by their result.", ("service", "operation", "result"))
LATENCY = Gauge("call.duration", "s", "How long calls took.", ("service", "percentile"))
TRANSACTIONS = Gauge("transactions", "1/s", "Transactions, by their outcome.", ("outcome",))
STATUS = Gauge("diagnosis.status", "", "1 for the ranking's status.", ("status",))
RANK = Gauge("suspect.rank", "", "A suspect's place in the ranking.", ("service", "operation"))
SCORE = Gauge("suspect.score", "", "A suspect's score.", ("service", "operation"))
FAULTS = Gauge("faults.active", "", "Injected faults that are active.")
SIDECARS = Gauge("sidecars", "", "Sidecars, by their state.", ("state",))
SILENT = Gauge("service.silent", "", "1 for a service whose sidecar is silent.", ("service",))
QUEUED = Gauge("records.queued", "", "Records that wait in sidecars.")
LOSSES = Gauge("records.lost", "", "Records lost in the last minute.", ("cause",))
LAG = Gauge("ingest.lag", "s", "How far the diagnosers are behind.")
REDIS_UP = Gauge("redis.up", "", "1 while Redis answers and takes writes.")
GAUGES: Final = (
    *(CALLS, LATENCY, TRANSACTIONS, STATUS, RANK, SCORE, FAULTS),
    *(SIDECARS, SILENT, QUEUED, LOSSES, LAG, REDIS_UP),
)

type Reading = tuple[Gauge, tuple[str, ...], float]


class Gauges:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._turn = asyncio.Lock()
        self._readings: list[Reading] = []
        self._fresh_until = 0.0

    async def read(self) -> list[Reading]:
        async with self._turn:
            if (started := time.monotonic()) > self._fresh_until:
                try:
                    self._readings = await self._gather()
                except store.STORE_ERRORS:
                    self._readings = [(REDIS_UP, (), 0)]
                # However often we are scraped, this takes at most a tenth of our time.
                self._fresh_until = started + max(_FRESH_S, 10 * (time.monotonic() - started))
            return self._readings

    async def _gather(self) -> list[Reading]:
        redis = self._redis
        now_s = await store.now_s(redis)
        question = Question()
        window = await read_window(
            redis, now_s - WINDOW_S, now_s, now_s, needs_rows=question.needs_rows
        )
        ranking = await diagnose_window(redis, window, None, question)
        readings = [
            *_traffic(window.tally),
            *_diagnosis(ranking),
            *_health(window.tally, await read_fleet(redis)),
            (LAG, (), window.lag_s),
            (REDIS_UP, (), ranking.quality.redis_problem is None),
        ]
        faults = await FaultControl(redis).read_all()
        readings.append((FAULTS, (), sum(fault.state == "active" for fault in faults)))
        for service in {labels[0] for gauge, labels, _ in readings if gauge is CALLS}:
            latencies: Counter[int] = Counter()
            for sample in await read_samples(redis, service, window.start_s, window.end_s):
                latencies.update(sample.latencies)
            for percentile in (50, 95, 99):
                if (milliseconds := quantile_ms(latencies, percentile / 100)) is not None:
                    readings.append((LATENCY, (service, str(percentile)), milliseconds / 1000))
        return readings


def _traffic(tally: Tally) -> Iterator[Reading]:
    edges = tally.edges()
    by_service: Counter[str] = Counter()
    by_operation: Counter[Operation] = Counter()
    for edge in edges:
        by_service[edge.service] += edge.calls
        by_operation[edge.service, edge.operation] += edge.calls
    services = dict(by_service.most_common(MAX_SERVICES))
    operations = dict(by_operation.most_common(MAX_OPERATIONS))
    calls: Counter[tuple[str, ...]] = Counter()
    for edge in edges:
        service, operation = edge.service, edge.operation
        if service not in services:
            service = operation = OTHER_OPERATION
        operation = operation if (service, operation) in operations else OTHER_OPERATION
        calls[service, operation, edge.result] += edge.calls
    yield from ((CALLS, labels, count / WINDOW_S) for labels, count in calls.items())
    for outcome in get_args(Outcome.__value__):
        yield TRANSACTIONS, (outcome,), tally[TOTAL, outcome] / WINDOW_S


def _diagnosis(ranking: Ranking) -> Iterator[Reading]:
    for status in get_args(Status.__value__):
        yield STATUS, (status,), status == ranking.status
    for entry in ranking.ranking[:MAX_SUSPECTS] if ranking.status == "suspects" else ():
        yield RANK, (entry.service, entry.operation or ""), entry.rank
        yield SCORE, (entry.service, entry.operation or ""), entry.score
    for service in ranking.quality.silent_services[:MAX_SERVICES]:
        yield SILENT, (service,), 1


def _health(tally: Tally, fleet: Fleet) -> Iterator[Reading]:
    for state in ("joining", "live", "silent"):
        yield SIDECARS, (state,), sum(sidecar.state == state for sidecar in fleet.sidecars)
    yield QUEUED, (), sum(sidecar.heartbeat.queued_records for sidecar in fleet.sidecars)
    for cause in ("dropped", "late", "unreadable"):
        yield LOSSES, (cause,), tally[LOST, cause]
