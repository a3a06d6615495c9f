"""Two sizes for each kind of metric: the least growth that is aging, and the leak that matters.

Runs must rule out the leak that matters before their answer is `no_aging`. It is a leak that would
use up a generously sized service within a day, at the pace of the runs. The sizes are also about
twice what three runs of 30 s can rule out on the demo, so that such a recording gives an answer.
"""

from dataclasses import dataclass

_DAY_S = 86_400
_RELATIVE_GROWTH, _LEAST_GROWTH = 0.5, 0.05
"""A judgement, for metrics that are not used up: CPU moves by less than this between runs."""
_ABOVE_THE_FLOOR = 2
"""No run can show less than the floor, so the leak that matters stays this far above it."""


@dataclass(frozen=True)
class Sizes:
    floor_per_request: float
    floor_per_s: float
    floor_in_a_run: float
    matters_per_day: float | None
    """None for a metric that is not used up, such as CPU, or whose unit is unknown."""
    is_count: bool = False

    def floor(self, by_requests: bool, length: float) -> float:
        """`length` is the part of a run that is judged, in requests or in seconds."""
        rate = self.floor_per_request if by_requests else self.floor_per_s
        return max(rate, self.floor_in_a_run / length)

    def matters(self, by_requests: bool, length: float, requests_per_s: float) -> float:
        if self.matters_per_day is None:
            return _ABOVE_THE_FLOOR * self.floor(by_requests, length)
        per_s = self.matters_per_day / _DAY_S
        if by_requests:
            return max(per_s / requests_per_s, _ABOVE_THE_FLOOR * self.floor_per_request)
        return per_s


_BYTES = Sizes(128, 1024, 256 * 1024, 4e9)
_COUNT = Sizes(0.0004, 0.001, 1.5, 50_000, is_count=True)
_BY_METRIC = {
    **dict.fromkeys(("threads", "open_files", "jvm_threads"), _COUNT),
    "disk_bytes": Sizes(128, 1024, 256 * 1024, 20e9),
    # A class takes some 8 kB, so this is the leak of memory that matters.
    "jvm_loaded_classes": Sizes(0.001, 0.01, 20, 500_000, is_count=True),
}


def sizes_of(metric: str, level: float) -> Sizes:
    if metric in _BY_METRIC or metric.endswith("bytes"):
        return _BY_METRIC.get(metric, _BYTES)
    # With no unit that we know, growth counts in relation to the level.
    return Sizes(0, 0, max(_RELATIVE_GROWTH * abs(level), _LEAST_GROWTH), None)
