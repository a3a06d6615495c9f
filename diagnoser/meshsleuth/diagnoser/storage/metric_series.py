"""A service's metrics over time, from its sidecars' samples."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Final, Literal, NamedTuple

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.metrics.latencies import QUANTILES, quantile_ms
from meshsleuth.contracts.metrics.names import RATE_SUFFIX, STANDARD, TRAFFIC
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis.keys import PARTITION_KEYS, partition_of

RETENTION_S: Final = 6 * 3600
_decode = msgspec.msgpack.Decoder(Sample).decode


type Kind = Literal["level", "total"]


class Point(NamedTuple):
    start_s: int
    value: float | None


async def read_samples(redis: Redis, service: str, start_s: float, end_s: float) -> list[Sample]:
    key = PARTITION_KEYS[partition_of(service)].samples(service)
    stored = await redis.zrangebyscore(key, math.floor(start_s), f"({math.ceil(end_s)}")
    return [_decode(sample) for sample in stored if isinstance(sample, bytes)]


async def has_samples(redis: Redis, service: str) -> bool:
    return bool(await redis.exists(PARTITION_KEYS[partition_of(service)].samples(service)))


def kinds_of_metrics(samples: Sequence[Sample]) -> dict[str, Kind]:
    """Name the metrics that these samples hold, the standard ones first."""
    levels = sorted({name for sample in samples for name in sample.resources})
    totals = sorted({name for sample in samples for name in sample.totals})
    traffic = TRAFFIC if any(sample.span_s for sample in samples) else ()
    kinds: dict[str, Kind] = dict.fromkeys(
        [*traffic, *(n for n in STANDARD if n in levels)], "level"
    )
    for name in (*levels, *totals):
        kinds.setdefault(name, "level" if name in levels else "total")
    return kinds | {name + RATE_SUFFIX: "level" for name in totals}


def series_of(samples: Sequence[Sample], metric: str, step_s: int) -> list[Point]:
    """Return a point for each step from the first sample to the last. A gap is None, never 0."""
    steps: dict[int, list[Sample]] = defaultdict(list)
    for sample in _with_rates(samples, metric) if metric.endswith(RATE_SUFFIX) else samples:
        steps[int(sample.at_s // step_s) * step_s].append(sample)
    starts = range(min(steps), max(steps) + 1, step_s) if steps else ()
    return [Point(start, _value(steps[start], metric)) for start in starts]


def _with_rates(samples: Sequence[Sample], metric: str) -> Iterator[Sample]:
    counter = metric.removesuffix(RATE_SUFFIX)
    last: dict[str, Sample] = {}
    for sample in samples:
        if counter in sample.totals:
            before, last[sample.source] = last.get(sample.source), sample
            # A counter that falls has started again, at a time that we do not know.
            rise = sample.totals[counter] - before.totals[counter] if before else -1
            if before and rise >= 0 and sample.at_s > before.at_s:
                rate = {metric: rise / (sample.at_s - before.at_s)}
                sample = msgspec.structs.replace(sample, resources=rate)
        yield sample


def _value(samples: Sequence[Sample], metric: str) -> float | None:
    if metric in QUANTILES:
        histogram: Counter[int] = Counter()
        for sample in samples:
            histogram.update(sample.latencies)
        return quantile_ms(histogram, QUANTILES[metric])
    if metric == "error_share":
        calls = sum(sample.calls for sample in samples)
        return sum(sample.failed for sample in samples) / calls if calls else None
    # Replicas add up within a second, and the seconds of a step are averaged.
    seconds: dict[int, dict[str, float]] = defaultdict(dict)
    for sample in samples:
        if metric == "requests_per_s":
            value = sample.calls / sample.span_s if sample.span_s else None
        else:
            value = sample.resources.get(metric, sample.totals.get(metric))
        if value is not None:
            seconds[int(sample.at_s)][sample.source] = value
    combine = statistics.fmean if metric.endswith("_latency_ms") else math.fsum
    totals = [combine(by_source.values()) for by_source in seconds.values()]
    return statistics.fmean(totals) if totals else None
