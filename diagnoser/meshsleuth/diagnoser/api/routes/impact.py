"""Causal impact: on given values, on one metric, and of a fault on everything."""

import math
from typing import Annotated

from aiohttp import web
from pydantic import Field, RootModel

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.models import Input, Page
from meshsleuth.common.web.routing import Route
from meshsleuth.common.yaml_models import Duration
from meshsleuth.contracts.api.impact import BlastRadius, BlastRow, Impact, MetricImpact
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.lookups import find_fault, samples_with
from meshsleuth.diagnoser.api.state import ANALYSIS_POOL, FAULT_CONTROL, REDIS
from meshsleuth.diagnoser.api.window_query import Moment
from meshsleuth.diagnoser.impact import result
from meshsleuth.diagnoser.impact.live import ANALYSE, Period, blast_radius, impact_on_every_metric
from meshsleuth.diagnoser.storage.metric_series import RETENTION_S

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


async def post_impact(request: web.Request, given: GivenSeries) -> RootModel[Impact]:
    """Say whether the given values changed at an index."""
    arguments = (given.values, given.start_index, given.controls or ())
    return RootModel[Impact]((await request.app[ANALYSIS_POOL].run(ANALYSE, *arguments)).impact)


async def get_impact(request: web.Request, query: MetricQuery) -> RootModel[MetricImpact]:
    """Say whether a service's metric changed at a moment."""
    redis, at_s = request.app[REDIS], query.at.timestamp()
    now_s = await store.now_s(redis)
    if at_s > now_s:
        raise UserError("at: this is in the future. Check its time zone.")
    period = Period(int(at_s - query.before), at_s, int(min(at_s + query.after, now_s)))

    async def samples_of(service: str, metric: str) -> list[Sample]:
        return await samples_with(redis, service, metric, period.first, period.end)

    controls = []
    for control in query.control:
        service, _, metric = control.rpartition(":")
        if not service:
            raise UserError("control: write SERVICE:METRIC, such as auth:latency_p95_ms.")
        controls.append(period.values(await samples_of(service, metric), metric))
    samples = await samples_of(query.service, query.metric)
    return RootModel[MetricImpact](
        await period.measure(
            request.app[ANALYSIS_POOL], samples, query.metric, query.plot, controls
        )
    )


async def get_blast_radius(request: web.Request, query: BlastQuery) -> BlastRadius:
    """Give a fault's impact on every metric of every service, with false-discovery control."""
    app = request.app
    fault = await find_fault(app[FAULT_CONTROL], request.match_info["id"])
    return await blast_radius(app[REDIS], app[ANALYSIS_POOL], fault, query.before, plot=query.plot)


async def get_impacts(request: web.Request, query: ComparisonQuery) -> Page[BlastRow]:
    """Compare a stretch with an earlier one on every metric, with false-discovery control."""
    times = (query.baseline_start, query.baseline_end, query.start, query.end)
    first, until, change, end = (moment.timestamp() for moment in times)
    if not first < until <= change < end <= first + RETENTION_S:
        raise UserError(
            "Give baseline_start, baseline_end, start and end in order, within 6 hours."
        )
    period = Period(math.ceil(first), math.ceil(change), int(end), int(until))
    redis, pool = request.app[REDIS], request.app[ANALYSIS_POOL]
    return Page[BlastRow](items=await impact_on_every_metric(redis, pool, period, plot=False))


ROUTES = [
    Route("GET", "/api/v1/impacts", get_impacts, Page[BlastRow], ComparisonQuery),
    Route("GET", "/api/v1/impact", get_impact, RootModel[MetricImpact], MetricQuery),
    Route("POST", "/api/v1/impact", post_impact, RootModel[Impact], body=GivenSeries),
    Route("GET", "/api/v1/faults/{id}/impact", get_blast_radius, BlastRadius, BlastQuery),
]
