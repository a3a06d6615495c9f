"""Metrics over time."""

import asyncio
from datetime import datetime

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.contracts import store
from meshsleuth.diagnoser.api.problems import ProblemError
from meshsleuth.diagnoser.api.routing import Page, Route
from meshsleuth.diagnoser.api.services import get_services
from meshsleuth.diagnoser.api.windows import REDIS, WindowQuery, as_moment
from meshsleuth.diagnoser.series import RETENTION_S, Metric, read_samples, series_of


class SeriesQuery(WindowQuery):
    service: str
    metric: Metric
    step_s: int = Field(1, ge=1, le=RETENTION_S)


class SeriesPoint(BaseModel):
    time: datetime = Field(description="The start of the step.")
    value: float | None


class Series(Page[SeriesPoint]):
    service: str
    metric: str
    step_s: int


async def service_names(request: web.Request) -> list[str]:
    return [
        service.name for service in (await get_services(request, WindowQuery(window="6h"))).items
    ]


async def require_service(request: web.Request, name: str) -> None:
    if name not in (known := await service_names(request)):
        raise ProblemError(
            404, f"service: {name!r} is unknown. Known: {', '.join(known) or 'none'}."
        )


async def get_series(request: web.Request, query: SeriesQuery) -> Series:
    """Give one metric of one service. Replicas are added up."""
    redis = request.app[REDIS]
    samples = await read_samples(redis, query.service, *query.bounds(await store.now_s(redis)))
    if not samples:
        await require_service(request, query.service)
    points = await asyncio.to_thread(series_of, samples, query.metric, query.step_s)
    return Series(
        service=query.service,
        metric=query.metric,
        step_s=query.step_s,
        items=[SeriesPoint(time=as_moment(start_s), value=value) for start_s, value in points],
    )


ROUTES = [Route("GET", "/api/v1/series", get_series, Series, SeriesQuery)]
