"""What the dashboard's pages poll, each from a single read of Redis."""

import asyncio
import math
from datetime import datetime

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.call_folding import folded
from meshsleuth.contracts.api.ranking import By, Method, Ranking
from meshsleuth.contracts.api.services import Service, Topology
from meshsleuth.contracts.api.transactions import TransactionView
from meshsleuth.contracts.metrics.names import STANDARD
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.lookups import find_transaction, samples_with
from meshsleuth.diagnoser.api.routes.transactions import TransactionQuery
from meshsleuth.diagnoser.api.state import PROJECT, REDIS
from meshsleuth.diagnoser.api.window_query import ServiceQuery, WindowQuery
from meshsleuth.diagnoser.control.fleet import read_fleet
from meshsleuth.diagnoser.control.services import services_of, topology_of
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.ranking.live import diagnose_window
from meshsleuth.diagnoser.storage.metric_series import kinds_of_metrics, series_of
from meshsleuth.diagnoser.storage.windows import as_moment, read_window

_CHART_POINTS = 300


class OverviewQuery(WindowQuery):
    by: By = "operation"
    method: Method = "origin"


class Overview(BaseModel):
    project: str | None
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


class Waterfall(TransactionView):
    rows: list[list[str]] = Field(description="The ids of calls that are alike, in tree order.")


async def get_overview(request: web.Request, query: OverviewQuery) -> Overview:
    """Give the ranking, the topology and the services of one window."""
    redis, question = request.app[REDIS], Question(query.by, query.method)
    now_s = await store.now_s(redis)
    window = await read_window(redis, *query.bounds(now_s), now_s, needs_rows=question.needs_rows)
    return Overview(
        project=request.app[PROJECT],
        ranking=await diagnose_window(redis, window, None, question),
        topology=topology_of(window),
        services=services_of(window.tally, await read_fleet(redis)).items,
    )


async def get_charts(request: web.Request, query: ChartsQuery) -> Charts:
    """Give a service's standard metrics at a step that suits a chart."""
    start_s, end_s = query.bounds(await store.now_s(request.app[REDIS]))
    step_s = max(1, math.ceil(round(end_s - start_s) / _CHART_POINTS))
    first = int(start_s // step_s) * step_s
    steps = range(first, max(int(end_s), first + 1), step_s)
    samples = await samples_with(request.app[REDIS], query.service, None, first, end_s)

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


async def get_waterfall(request: web.Request, query: TransactionQuery) -> Waterfall:
    """Give one transaction, and say which of its calls repeat."""
    found = await find_transaction(request.app[REDIS], request.match_info["id"], query.entry)
    rows = [[call.id for call in row.calls] for row in folded(found.calls)]
    return Waterfall(**dict(found), rows=rows)


ROUTES = [
    Route("GET", "/api/v1/waterfalls/{id}", get_waterfall, Waterfall, TransactionQuery),
    Route("GET", "/api/v1/overview", get_overview, Overview, OverviewQuery),
    Route("GET", "/api/v1/charts", get_charts, Charts, ChartsQuery),
]
