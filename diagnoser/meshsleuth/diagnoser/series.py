"""A service's metrics over time, from its sidecars' samples."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Final, Literal, NamedTuple

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.keys import PARTITION_KEYS, partition_of
from meshsleuth.contracts.latencies import quantile_ms
from meshsleuth.contracts.records import Sample

type Metric = Literal[
    "requests_per_s",
    "error_share",
    "latency_p50_ms",
    "latency_p95_ms",
    "latency_p99_ms",
    "cpu_cores",
    "rss_bytes",
    "memory_bytes",
    "threads",
    "open_files",
    "disk_bytes",
]

RETENTION_S: Final = 6 * 3600
_QUANTILES = {"latency_p50_ms": 0.5, "latency_p95_ms": 0.95, "latency_p99_ms": 0.99}
_decode = msgspec.msgpack.Decoder(Sample).decode


class Point(NamedTuple):
    start_s: int
    value: float | None


async def read_samples(redis: Redis, service: str, start_s: float, end_s: float) -> list[Sample]:
    key = PARTITION_KEYS[partition_of(service)].samples(service)
    stored = await redis.zrangebyscore(key, math.floor(start_s), f"({math.ceil(end_s)}")
    return [_decode(sample) for sample in stored if isinstance(sample, bytes)]


def series_of(samples: Iterable[Sample], metric: str, step_s: int) -> list[Point]:
    """Return a point for each step from the first sample to the last. A gap is None, never 0."""
    steps: dict[int, list[Sample]] = defaultdict(list)
    for sample in samples:
        steps[int(sample.at_s // step_s) * step_s].append(sample)
    starts = range(min(steps), max(steps) + 1, step_s) if steps else ()
    return [Point(start, _value(steps[start], metric)) for start in starts]


def _value(samples: Sequence[Sample], metric: str) -> float | None:
    if metric in _QUANTILES:
        histogram: Counter[int] = Counter()
        for sample in samples:
            histogram.update(sample.latencies)
        return quantile_ms(histogram, _QUANTILES[metric])
    if metric == "error_share":
        calls = sum(sample.calls for sample in samples)
        return sum(sample.failed for sample in samples) / calls if calls else None
    # Replicas add up within a second, and the seconds of a step are averaged.
    seconds: dict[int, dict[str, float]] = defaultdict(dict)
    for sample in samples:
        rate = sample.calls / sample.span_s
        value = rate if metric == "requests_per_s" else sample.resources.get(metric)
        if value is not None:
            seconds[int(sample.at_s)][sample.source] = value
    totals = [sum(by_source.values()) for by_source in seconds.values()]
    return statistics.fmean(totals) if totals else None
