"""Metrics over time."""

import asyncio
import difflib
from datetime import datetime

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Page, Route
from meshsleuth.contracts.metrics.names import STANDARD
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.routes.services import get_services
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import WindowQuery, as_moment
from meshsleuth.diagnoser.storage.metric_series import (
    RETENTION_S,
    Kind,
    has_samples,
    kinds_of_metrics,
    read_samples,
    series_of,
)

_LATELY_S = 300


class ServiceQuery(WindowQuery):
    service: str


class SeriesQuery(ServiceQuery):
    metric: str = Field(description="One that /api/v1/metrics lists.")
    step_s: int = Field(1, ge=1, le=RETENTION_S)


class SeriesPoint(BaseModel):
    time: datetime = Field(description="The start of the step.")
    value: float | None


class Series(Page[SeriesPoint]):
    service: str
    metric: str
    step_s: int


class Metric(BaseModel):
    name: str
    kind: Kind = Field(description="A total only rises. Its rate is listed as NAME_per_s.")


async def service_names(request: web.Request) -> list[str]:
    return [
        service.name for service in (await get_services(request, WindowQuery(window="6h"))).items
    ]


async def require_service(request: web.Request, name: str) -> None:
    if name not in (known := await service_names(request)):
        raise ProblemError(
            404, f"service: {name!r} is unknown. Known: {', '.join(known) or 'none'}."
        )


async def samples_with(
    request: web.Request, service: str, metric: str | None, start_s: float, end_s: float
) -> list[Sample]:
    """Read samples, and refuse a service or a metric that is not known."""
    redis = request.app[REDIS]
    samples = await read_samples(redis, service, start_s, end_s)
    if not samples and not await has_samples(redis, service):
        await require_service(request, service)
    if metric is None or metric in STANDARD or metric in (known := kinds_of_metrics(samples)):
        return samples
    now_s = await store.now_s(redis)
    known |= kinds_of_metrics(await read_samples(redis, service, now_s - _LATELY_S, now_s))
    if metric not in known:
        nearest = difflib.get_close_matches(metric, {*STANDARD, *known}, 1, 0)[0]
        raise UserError(f"metric: {service} has no {metric[:200]!r}. Did you mean {nearest!r}?")
    return samples


async def get_metrics(request: web.Request, query: ServiceQuery) -> Page[Metric]:
    """List the metrics that a service has in the window."""
    bounds_s = query.bounds(await store.now_s(request.app[REDIS]))
    kinds = kinds_of_metrics(await samples_with(request, query.service, None, *bounds_s))
    return Page[Metric](items=[Metric(name=name, kind=kind) for name, kind in kinds.items()])


async def get_series(request: web.Request, query: SeriesQuery) -> Series:
    """Give one metric of one service. Replicas are added up."""
    bounds_s = query.bounds(await store.now_s(request.app[REDIS]))
    samples = await samples_with(request, query.service, query.metric, *bounds_s)
    points = await asyncio.to_thread(series_of, samples, query.metric, query.step_s)
    return Series(
        service=query.service,
        metric=query.metric,
        step_s=query.step_s,
        items=[SeriesPoint(time=as_moment(start_s), value=value) for start_s, value in points],
    )


ROUTES = [
    Route("GET", "/api/v1/series", get_series, Series, SeriesQuery),
    Route("GET", "/api/v1/metrics", get_metrics, Page[Metric], ServiceQuery),
]
