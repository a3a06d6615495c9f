"""The routes, put together."""

from datetime import datetime

from aiohttp import web
from aiohttp.typedefs import Middleware
from pydantic import Field
from redis.asyncio import Redis

from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.analyst import Analyst
from meshsleuth.diagnoser.api import (
    amendments,
    campaigns,
    dashboard,
    faults,
    impacts,
    logins,
    matrix,
    overview,
    points,
    rankings,
    runs,
    series,
    services,
    shared_answers,
    telemetry,
    transactions,
)
from meshsleuth.diagnoser.api.openapi import Health, self_description
from meshsleuth.diagnoser.api.problems import ProblemError
from meshsleuth.diagnoser.api.routing import Route, application
from meshsleuth.diagnoser.api.state import ANALYST, REDIS
from meshsleuth.diagnoser.api.windows import as_moment
from meshsleuth.diagnoser.fault_control import FaultControl
from meshsleuth.diagnoser.telemetry.figures import Figures
from meshsleuth.diagnoser.telemetry.intake import Intake


class Readiness(Health):
    time: datetime = Field(description="On the clock by which windows are measured.")


async def get_readiness(request: web.Request) -> Readiness:
    """Succeed while Redis takes writes and every partition has an owner."""
    if refusal := await store.write_refusal(request.app[REDIS]):
        raise ProblemError(503, refusal)
    pipeline = request.app[REDIS].pipeline(transaction=False)
    for names in PARTITION_KEYS:
        pipeline.exists(names.lease)
    if not all(await pipeline.execute()):
        raise ProblemError(503, "Some records are not being read yet. Ask again shortly.")
    return Readiness(time=as_moment(await store.now_s(request.app[REDIS])))


ROUTES = [
    *dashboard.ROUTES,
    *logins.ROUTES,
    *overview.ROUTES,
    *campaigns.ROUTES,
    Route("GET", "/readyz", get_readiness, Readiness),
    *rankings.ROUTES,
    *matrix.ROUTES,
    *services.ROUTES,
    *series.ROUTES,
    *transactions.ROUTES,
    *faults.ROUTES,
    *points.ROUTES,
    *amendments.ROUTES,
    *telemetry.ROUTES,
    *impacts.ROUTES,
    *runs.ROUTES,
]
ROUTES += self_description("meshsleuth", ROUTES)


def make_app(redis: Redis, guard: Middleware) -> web.Application:
    app = application(ROUTES, guard)
    app.middlewares.append(shared_answers.sharing())
    app[REDIS] = redis
    app[faults.CONTROL] = FaultControl(redis)
    _add_telemetry(app, Intake(redis), Figures(redis))
    app[ANALYST] = Analyst()
    return app


def make_intake_app(redis: Redis) -> web.Application:
    routes = list(telemetry.ROUTES)
    routes += self_description("meshsleuth intake", routes)
    app = application(routes)
    _add_telemetry(app, Intake(redis, behind_sidecars=True), Figures(redis))
    return app


def _add_telemetry(app: web.Application, intake: Intake, figures: Figures) -> None:
    app.middlewares.insert(0, telemetry.as_statuses)
    app[telemetry.INTAKE], app[telemetry.FIGURES] = intake, figures
