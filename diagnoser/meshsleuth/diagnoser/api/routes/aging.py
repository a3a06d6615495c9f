"""Recorded runs, and the comparison of builds."""

import zlib

from aiohttp import web
from pydantic import BaseModel, Field, RootModel

from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Input, Page, Route
from meshsleuth.contracts.redis import keys
from meshsleuth.contracts.run_files import MAX_RUNS, RecordedRun, RunFile
from meshsleuth.diagnoser.aging.result import Aging
from meshsleuth.diagnoser.api.state import ANALYSIS_POOL, REDIS


class Build(BaseModel):
    build: str
    runs: int


class StoreQuery(Input):
    replace: bool = Field(False, description="Drop the build's earlier runs.")


class AgingQuery(Input):
    candidate: str
    good: list[str] = Field(max_length=10)
    service: str | None = None


async def get_runs(request: web.Request) -> Page[Build]:
    """List the recorded builds."""
    redis = request.app[REDIS]
    labels = sorted(
        name.decode() for name in await redis.smembers(keys.BUILDS) if isinstance(name, bytes)
    )
    return Page[Build](items=[Build(build=b, runs=await redis.llen(keys.runs(b))) for b in labels])


async def post_runs(request: web.Request, query: StoreQuery, file: RunFile) -> Build:
    """Add the runs of a run file to its build."""
    redis, key = request.app[REDIS], keys.runs(file.build)
    total = len(file.runs) + (0 if query.replace else await redis.llen(key))
    if total > MAX_RUNS:
        raise ProblemError(422, f"runs: a build may have {MAX_RUNS}. Replace its earlier ones.")
    async with redis.pipeline(transaction=True) as atomic:
        atomic.sadd(keys.BUILDS, file.build)
        if query.replace:
            atomic.delete(key)
        for run in file.runs:
            atomic.rpush(key, zlib.compress(run.model_dump_json(exclude_none=True).encode()))
        await atomic.execute()
    return Build(build=file.build, runs=total)


async def _read(request: web.Request, label: str) -> RunFile:
    stored = await request.app[REDIS].lrange(keys.runs(label), 0, -1)
    if not stored:
        known = ", ".join(build.build for build in (await get_runs(request)).items) or "none"
        raise ProblemError(404, f"No build {label!r} is recorded. Recorded builds: {known}.")
    runs = [
        RecordedRun.model_validate_json(zlib.decompress(run))
        for run in stored
        if isinstance(run, bytes)
    ]
    return RunFile(version=1, build=label, runs=runs)


async def get_run_file(request: web.Request) -> web.Response:
    """Export a build as a run file."""
    file = await _read(request, request.match_info["id"])
    return web.json_response(text=file.model_dump_json(exclude_none=True))


async def get_aging(request: web.Request, query: AgingQuery) -> RootModel[Aging]:
    """Say whether a recorded build ages, against two good ones."""
    candidate, *good = [await _read(request, label) for label in (query.candidate, *query.good)]
    compare = "meshsleuth.diagnoser.aging.comparison:compare"
    return RootModel[Aging](
        await request.app[ANALYSIS_POOL].run(compare, candidate, good, query.service)
    )


ROUTES = [
    Route("GET", "/api/v1/runs", get_runs, Page[Build]),
    Route("POST", "/api/v1/runs", post_runs, Build, StoreQuery, RunFile, status=201),
    Route("GET", "/api/v1/runs/{id}", get_run_file, RunFile),
    Route("GET", "/api/v1/aging", get_aging, RootModel[Aging], AgingQuery),
]
