"""The routes, put together."""

from collections.abc import Sequence
from datetime import datetime

from aiohttp import web
from pydantic import Field
from redis.asyncio import Redis

from meshsleuth.common.web.auth import guard
from meshsleuth.common.web.openapi import Health, self_description
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route, application
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.analysis_pool import AnalysisPool
from meshsleuth.diagnoser.api import response_cache
from meshsleuth.diagnoser.api.routes import (
    aging,
    campaigns,
    compare,
    dashboard,
    errors,
    explorations,
    fault_groups,
    fault_kinds,
    fault_renewal,
    faults,
    impact,
    logins,
    matrix,
    overview,
    points,
    ranking,
    series,
    services,
    telemetry,
    timeline,
    transactions,
    verdicts,
)
from meshsleuth.diagnoser.api.state import ANALYSIS_POOL, FAULT_CONTROL, PROJECT, REDIS, STEP_READER
from meshsleuth.diagnoser.api.unavailable import as_unavailable
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.export.gauges import Gauges
from meshsleuth.diagnoser.otlp_intake.converter import Intake
from meshsleuth.diagnoser.storage.timeline import StepReader
from meshsleuth.diagnoser.storage.windows import as_moment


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
    *explorations.ROUTES,
    Route("GET", "/readyz", get_readiness, Readiness),
    *ranking.ROUTES,
    *matrix.ROUTES,
    *services.ROUTES,
    *series.ROUTES,
    *timeline.ROUTES,
    *transactions.ROUTES,
    *errors.ROUTES,
    *faults.ROUTES,
    *fault_renewal.ROUTES,
    *fault_groups.ROUTES,
    *fault_kinds.ROUTES,
    *points.ROUTES,
    *verdicts.ROUTES,
    *telemetry.ROUTES,
    *impact.ROUTES,
    *aging.ROUTES,
    *compare.ROUTES,
]
ROUTES += self_description("meshsleuth", ROUTES)


def make_app(
    redis: Redis,
    token: str,
    published_on: str,
    allowed_hosts: Sequence[str],
    project: str | None = None,
) -> web.Application:
    auth = guard(token, published_on, allowed_hosts, logins.is_allowed_for_browser)
    app = application(ROUTES, as_unavailable, auth)
    app.middlewares.append(response_cache.response_cache_middleware())
    app[REDIS], app[PROJECT] = redis, project
    app[STEP_READER] = StepReader(redis)
    app[FAULT_CONTROL] = FaultControl(redis)
    _add_telemetry(app, Intake(redis), Gauges(redis))
    app[ANALYSIS_POOL] = AnalysisPool()
    return app


def make_intake_app(redis: Redis) -> web.Application:
    routes = list(telemetry.ROUTES)
    routes += self_description("meshsleuth intake", routes)
    app = application(routes, as_unavailable)
    _add_telemetry(app, Intake(redis, behind_sidecars=True), Gauges(redis))
    return app


def _add_telemetry(app: web.Application, intake: Intake, gauges: Gauges) -> None:
    app.middlewares.insert(0, telemetry.as_statuses)
    app[telemetry.INTAKE], app[telemetry.GAUGES] = intake, gauges
