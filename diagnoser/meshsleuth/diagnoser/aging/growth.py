"""Align runs on their progress, and measure each one's growth."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.stats import theilslopes

from meshsleuth.contracts.run_files import ServiceTrace

type Array = NDArray[np.float64]

STEPS = 50
_MAX_POINTS = 400
"""Sen's slope looks at every pair of points."""
_EDGE_POINTS = 3
"""The fewest whose median ignores one outlier."""
_FEWEST_STEPS = 2
"""One alone may be a pool that has filled."""


@dataclass(frozen=True)
class Curve:
    progress: Array
    values: Array

    def until(self, end: float) -> "Curve":
        kept = self.progress <= end
        return Curve(self.progress[kept], self.values[kept])

    def aligned(self, end: float) -> Array:
        return np.interp(np.linspace(0, end, STEPS), self.progress, self.values)

    def after(self, share: float) -> "Curve":
        first = int(np.searchsorted(self.progress, share * self.progress[-1]))
        first = min(first, len(self.progress) - 2)
        return Curve(self.progress[first:], self.values[first:])

    def sen_slope(self) -> float:
        """The median slope over all pairs of points, which spikes cannot move."""
        every = -(-len(self.values) // _MAX_POINTS)
        return float(theilslopes(self.values[::every], self.progress[::every]).slope)

    def net_slope(self) -> float:
        """From end to end, with a median at each."""
        edge = max(1, min(_EDGE_POINTS, len(self.values) // 3))
        rise, run = (
            np.median(a[-edge:]) - np.median(a[:edge]) for a in (self.values, self.progress)
        )
        return float(rise / run)

    def count_slope(self, after: float) -> float:
        """The rise from a share of the run to its end. Rare steps have a median slope of zero.

        A short run has few steps, so the one at its last sample must count too. That sample cannot
        be told from a spike, and so counts only in a steady climb, and for one usual step.
        """
        values = median_filter(self.values, _EDGE_POINTS, mode="nearest")
        steps = np.diff(values[1:-1])
        steps = steps[steps != 0]
        usual = np.median(steps) if len(steps) >= _FEWEST_STEPS and steps.min() > 0 else 0
        values[-1] = np.clip(values[-1], values[-2], values[-2] + usual)
        judged = Curve(self.progress, values).after(after)
        return float((judged.values[-1] - judged.values[0]) / np.ptp(judged.progress))


def served(trace: ServiceTrace) -> float:
    return trace.requests[-1] - trace.requests[0] if trace.requests else 0


def duration_s(trace: ServiceTrace) -> float:
    """Without times, samples count as a second apart, as ours are."""
    if trace.seconds:
        return trace.seconds[-1] - trace.seconds[0]
    return max(map(len, trace.metrics.values())) - 1


def curve_of(trace: ServiceTrace, metric: str, by_requests: bool) -> Curve:
    values = np.array(trace.metrics[metric], dtype=float)
    given = trace.requests if by_requests else trace.seconds
    progress = np.array(given or range(len(values)), dtype=float)
    progress -= progress[:1]
    # One point for each step of progress, so that idle seconds carry no weight.
    kept = np.isfinite(values) & (np.diff(progress, prepend=-1) > 0)
    return Curve(progress[kept], values[kept])
