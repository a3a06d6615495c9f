"""The answers of the routes for causal impact."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from meshsleuth.common.web.models import Page

type Interval = tuple[float, float]
type Values = list[float | None]


@dataclass(frozen=True)
class Impact:
    verdict: Literal["impact", "no_impact", "no_data"]
    p_value: float | None = None
    relative_effect: float | None = None
    relative_interval: Interval | None = None
    absolute_effect: float | None = None
    absolute_interval: Interval | None = None
    observed: float | None = None
    predicted: float | None = None
    burst: tuple[int, int] | None = None
    """The first and last index, if the figures describe only a short burst."""
    notes: list[str] = field(default_factory=list)


class Plot(BaseModel):
    values: Values
    start_index: int
    path: list[tuple[float, float, float]]


@dataclass(frozen=True)
class MetricImpact(Impact):
    request_rate_change: float | None = None
    """A closed-loop load slows down with the stack, which moves other metrics too."""
    plot: Plot | None = None


@dataclass(frozen=True, kw_only=True)
class BlastRow(MetricImpact):
    service: str
    metric: str
    q_value: float | None = None
    """The false-discovery rate over all rows, on which this row's verdict rests."""


class BlastRadius(Page[BlastRow]):
    fault: str
    baseline_start: datetime
    start: datetime
    end: datetime
