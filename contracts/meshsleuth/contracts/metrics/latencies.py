"""Latency histograms that add up across seconds and replicas, true to about 1%."""

import math
from collections.abc import Mapping
from typing import Final

QUANTILES: Final = {"latency_p50_ms": 0.5, "latency_p95_ms": 0.95, "latency_p99_ms": 0.99}
_BUCKETS_PER_DOUBLING = 32
_SHORTEST_MS = 0.001


def bucket_of(duration_ms: float) -> int:
    return round(math.log2(max(duration_ms, _SHORTEST_MS)) * _BUCKETS_PER_DOUBLING)


def quantile[Value: float](counts: Mapping[Value, int], share: float) -> Value | None:
    """Return the least value with this share of the counts at or below it."""
    wanted = share * sum(counts.values())
    for value in sorted(counts):
        wanted -= counts[value]
        if counts[value] and wanted <= 1e-9:
            return value
    return None


def quantile_ms(histogram: Mapping[int, int], share: float) -> float | None:
    bucket = quantile(histogram, share)
    return None if bucket is None else math.exp2(bucket / _BUCKETS_PER_DOUBLING)
