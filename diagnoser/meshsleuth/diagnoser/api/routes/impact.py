"""Causal impact: on given values, on one metric, and of a fault on everything."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, RootModel

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.routing import Input, Page, Route
from meshsleuth.common.yaml_models import Duration
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.routes.faults import get_fault
from meshsleuth.diagnoser.api.routes.series import samples_with, service_names
from meshsleuth.diagnoser.api.state import ANALYSIS_POOL, REDIS
from meshsleuth.diagnoser.api.window_query import Moment, as_moment
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.impact import result
from meshsleuth.diagnoser.impact.result import Analysis, Impact
from meshsleuth.diagnoser.storage.metric_series import (
    RETENTION_S,
    kinds_of_metrics,
    read_samples,
    series_of,
)

_ANALYSE = "meshsleuth.diagnoser.impact.analysis:analyse"
_AFTERMATH_S = 2

type Values = list[float | None]
Number = Annotated[float, Field(gt=-1e100, lt=1e100, strict=True)]
Length = Annotated[Duration, Field(le=RETENTION_S)]


class GivenSeries(Input):
    values: list[Number | None] = Field(max_length=result.MAX_POINTS, description="Null is a gap.")
    start_index: int = Field(ge=0, description="The first affected value, counted from 0.")
    controls: list[list[Number | None]] | None = Field(None, max_length=result.MAX_CONTROLS)


class MetricQuery(Input):
    service: str
    metric: str
    at: Moment
    before: Length = Field(
        "5m", validate_default=True, description="How much of the past to learn from, with a unit."
    )
    after: Length = Field(
        "5m", validate_default=True, description="How long a stretch to judge, with a unit."
    )
    control: list[str] = Field([], description="SERVICE:METRIC, which the change cannot affect.")
    plot: bool = Field(False, description="Add the values and their prediction.")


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


class BlastQuery(Input):
    before: Length = Field(
        "5m", validate_default=True, description="At most this much of the past is the baseline."
    )
    plot: bool = False


class ComparisonQuery(Input):
    baseline_start: Moment
    baseline_end: Moment
    start: Moment
    end: Moment


@dataclass(frozen=True)
class _Period:
    first: int
    change_s: float
    end: int
    baseline_end: int | None = None
    """From here to the change is a gap."""

    def values(self, samples: Sequence[Sample], metric: str) -> Values:
        by_second = dict(series_of(samples, metric, 1))
        # The second in which the change falls belongs to neither side.
        gap = range(self.baseline_end or int(self.change_s), math.ceil(self.change_s))
        return [None if s in gap else by_second.get(s) for s in range(self.first, self.end)]

    @property
    def start_index(self) -> int:
        return min(int(self.change_s), self.end) - self.first

    async def measure(
        self,
        request: web.Request,
        samples: Sequence[Sample],
        metric: str,
        plot: bool,
        controls: Sequence[Values] = (),
    ) -> MetricImpact:
        values, start = self.values(samples, metric), self.start_index
        analysis: Analysis = await request.app[ANALYSIS_POOL].run(_ANALYSE, values, start, controls)
        rates = self.values(samples, "requests_per_s")
        before, after = (
            [r for r in part if r is not None] for part in (rates[:start], rates[start:])
        )
        change = (
            sum(after) / len(after) * len(before) / sum(before) - 1
            if after and sum(before)
            else None
        )
        picture = Plot(values=values, start_index=start, path=analysis.path) if plot else None
        return MetricImpact(**asdict(analysis.impact), request_rate_change=change, plot=picture)


async def post_impact(request: web.Request, given: GivenSeries) -> RootModel[Impact]:
    """Say whether the given values changed at an index."""
    arguments = (given.values, given.start_index, given.controls or ())
    return RootModel[Impact]((await request.app[ANALYSIS_POOL].run(_ANALYSE, *arguments)).impact)


async def get_impact(request: web.Request, query: MetricQuery) -> RootModel[MetricImpact]:
    """Say whether a service's metric changed at a moment."""
    redis, at_s = request.app[REDIS], query.at.timestamp()
    now_s = await store.now_s(redis)
    if at_s > now_s:
        raise UserError("at: this is in the future. Check its time zone.")
    stretch = _Period(int(at_s - query.before), at_s, int(min(at_s + query.after, now_s)))

    async def samples_of(service: str, metric: str) -> list[Sample]:
        return await samples_with(request, service, metric, stretch.first, stretch.end)

    controls = []
    for control in query.control:
        service, _, metric = control.rpartition(":")
        if not service:
            raise UserError("control: write SERVICE:METRIC, such as auth:latency_p95_ms.")
        controls.append(stretch.values(await samples_of(service, metric), metric))
    samples = await samples_of(query.service, query.metric)
    return RootModel[MetricImpact](
        await stretch.measure(request, samples, query.metric, query.plot, controls)
    )


async def get_blast_radius(request: web.Request, query: BlastQuery) -> BlastRadius:
    """Give a fault's impact on every metric of every service, with false-discovery control."""
    redis, fault = request.app[REDIS], await get_fault(request)
    start_s = fault.started_at.timestamp()
    first_s = start_s - query.before
    for other in await FaultControl(redis).read_all():
        # What an earlier fault did is no baseline.
        if other.matched and other.ends_at <= fault.started_at:
            first_s = min(max(first_s, other.ends_at.timestamp() + _AFTERMATH_S), int(start_s))
    end_s = min(fault.ends_at.timestamp(), await store.now_s(redis))
    stretch = _Period(math.ceil(first_s), start_s, int(end_s))
    rows = await _every_metric(request, stretch, query.plot)
    return BlastRadius(
        fault=fault.id,
        baseline_start=as_moment(stretch.first),
        start=fault.started_at,
        end=as_moment(stretch.end),
        items=rows,
    )


async def get_impacts(request: web.Request, query: ComparisonQuery) -> Page[BlastRow]:
    """Compare a stretch with an earlier one on every metric, with false-discovery control."""
    times = (query.baseline_start, query.baseline_end, query.start, query.end)
    first, until, change, end = (moment.timestamp() for moment in times)
    if not first < until <= change < end <= first + RETENTION_S:
        raise UserError(
            "Give baseline_start, baseline_end, start and end in order, within 6 hours."
        )
    stretch = _Period(math.ceil(first), math.ceil(change), int(end), int(until))
    return Page[BlastRow](items=await _every_metric(request, stretch, plot=False))


async def _every_metric(request: web.Request, stretch: _Period, plot: bool) -> list[BlastRow]:
    redis = request.app[REDIS]
    rows = []
    for service in await service_names(request):
        samples = await read_samples(redis, service, stretch.first, stretch.end)
        for metric, kind in kinds_of_metrics(samples).items():
            if kind == "level" and any(p.value is not None for p in series_of(samples, metric, 1)):
                measured = await stretch.measure(request, samples, metric, plot)
                rows.append(BlastRow(**vars(measured), service=service, metric=metric))
    tested = [index for index, row in enumerate(rows) if row.p_value is not None]
    rates = result.false_discovery_rates([rows[index].p_value or 0 for index in tested])
    for index, rate in zip(tested, rates, strict=True):
        rows[index] = replace(
            rows[index], q_value=rate, verdict="impact" if rate < result.ALPHA else "no_impact"
        )
    return rows


ROUTES = [
    Route("GET", "/api/v1/impacts", get_impacts, Page[BlastRow], ComparisonQuery),
    Route("GET", "/api/v1/impact", get_impact, RootModel[MetricImpact], MetricQuery),
    Route("POST", "/api/v1/impact", post_impact, RootModel[Impact], body=GivenSeries),
    Route("GET", "/api/v1/faults/{id}/impact", get_blast_radius, BlastRadius, BlastQuery),
]
