"""Latency histograms that add up across seconds and replicas, true to about 1%."""

import math
from collections.abc import Mapping

_BUCKETS_PER_DOUBLING = 32
_SHORTEST_MS = 0.001


def bucket_of(duration_ms: float) -> int:
    return round(math.log2(max(duration_ms, _SHORTEST_MS)) * _BUCKETS_PER_DOUBLING)


def quantile_ms(histogram: Mapping[int, int], share: float) -> float | None:
    wanted = share * sum(histogram.values())
    for bucket in sorted(histogram):
        wanted -= histogram[bucket]
        if histogram[bucket] and wanted <= 1e-9:
            return math.exp2(bucket / _BUCKETS_PER_DOUBLING)
    return None
