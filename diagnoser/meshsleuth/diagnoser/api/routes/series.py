"""Metrics over time."""

import asyncio
from datetime import datetime

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.common.web.models import Page
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.lookups import samples_with
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import ServiceQuery
from meshsleuth.diagnoser.storage.metric_series import (
    RETENTION_S,
    Kind,
    kinds_of_metrics,
    series_of,
)
from meshsleuth.diagnoser.storage.windows import as_moment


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


async def get_metrics(request: web.Request, query: ServiceQuery) -> Page[Metric]:
    """List the metrics that a service has in the window."""
    bounds_s = query.bounds(await store.now_s(request.app[REDIS]))
    kinds = kinds_of_metrics(await samples_with(request.app[REDIS], query.service, None, *bounds_s))
    return Page[Metric](items=[Metric(name=name, kind=kind) for name, kind in kinds.items()])


async def get_series(request: web.Request, query: SeriesQuery) -> Series:
    """Give one metric of one service. Replicas are added up."""
    bounds_s = query.bounds(await store.now_s(request.app[REDIS]))
    samples = await samples_with(request.app[REDIS], query.service, query.metric, *bounds_s)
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
