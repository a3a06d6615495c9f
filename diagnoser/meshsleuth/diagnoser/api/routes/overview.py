"""What the dashboard's pages poll, each from a single read of Redis."""

import asyncio
import math
from datetime import datetime

from aiohttp import web
from pydantic import BaseModel, Field, PrivateAttr

from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.metrics.names import STANDARD
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.routes.series import ServiceQuery, samples_with
from meshsleuth.diagnoser.api.routes.services import Service, Topology, get_services, get_topology
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import WindowQuery, as_moment
from meshsleuth.diagnoser.ranking.finding import By
from meshsleuth.diagnoser.ranking.live import diagnose_window
from meshsleuth.diagnoser.ranking.report import Ranking
from meshsleuth.diagnoser.ranking.scoring import Method, Question
from meshsleuth.diagnoser.storage.metric_series import kinds_of_metrics, series_of
from meshsleuth.diagnoser.storage.windows import Window, read_window

_CHART_POINTS = 300


class OverviewQuery(WindowQuery):
    by: By = "operation"
    method: Method = "origin"
    _window: Window | None = PrivateAttr(None)

    async def read(self, request: web.Request, *, rows: bool = False) -> Window:
        """Read once, with all that a ranking needs."""
        if self._window is None:
            redis, needs_rows = request.app[REDIS], Question(self.by, self.method).needs_rows
            now_s = await store.now_s(redis)
            self._window = await read_window(
                redis, *self.bounds(now_s), now_s, needs_rows=needs_rows
            )
        return self._window


class Overview(BaseModel):
    ranking: Ranking
    topology: Topology
    services: list[Service]


class ChartsQuery(ServiceQuery):
    metric: str | None = Field(None, description="One to draw beside the standard ones.")


class Charts(BaseModel):
    start: datetime
    end: datetime
    step_s: int
    metrics: list[str] = Field(description="All that the service has.")
    values: dict[str, list[float | None]] = Field(description="One a step, from `start` on.")


async def get_overview(request: web.Request, query: OverviewQuery) -> Overview:
    """Give the ranking, the topology and the services of one window."""
    window, question = await query.read(request), Question(query.by, query.method)
    return Overview(
        ranking=await diagnose_window(request.app[REDIS], window, None, question),
        topology=await get_topology(request, query),
        services=(await get_services(request, query)).items,
    )


async def get_charts(request: web.Request, query: ChartsQuery) -> Charts:
    """Give a service's standard metrics at a step that suits a chart."""
    start_s, end_s = query.bounds(await store.now_s(request.app[REDIS]))
    step_s = max(1, math.ceil(round(end_s - start_s) / _CHART_POINTS))
    first = int(start_s // step_s) * step_s
    steps = range(first, max(int(end_s), first + 1), step_s)
    samples = await samples_with(request, query.service, None, first, end_s)

    def draw() -> Charts:
        metrics = list(kinds_of_metrics(samples))
        drawn = (name for name in metrics if name in STANDARD or name == query.metric)
        series = {name: dict(series_of(samples, name, step_s)) for name in drawn}
        return Charts(
            start=as_moment(first),
            end=as_moment(steps[-1] + step_s),
            step_s=step_s,
            metrics=metrics,
            values={name: [found.get(s) for s in steps] for name, found in series.items()},
        )

    return await asyncio.to_thread(draw)


ROUTES = [
    Route("GET", "/api/v1/overview", get_overview, Overview, OverviewQuery),
    Route("GET", "/api/v1/charts", get_charts, Charts, ChartsQuery),
]
