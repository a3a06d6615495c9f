"""Keep the runs of each recorded build in Redis, compressed. A stored format."""

import zlib

from redis.asyncio import Redis

from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.api.builds import Build
from meshsleuth.contracts.redis import keys
from meshsleuth.contracts.run_files import MAX_RUNS, RecordedRun, RunFile


async def list_builds(redis: Redis) -> list[Build]:
    labels = sorted(
        name.decode() for name in await redis.smembers(keys.BUILDS) if isinstance(name, bytes)
    )
    return [Build(build=label, runs=await redis.llen(keys.runs(label))) for label in labels]


async def add_runs(redis: Redis, file: RunFile, *, replace: bool) -> Build:
    key = keys.runs(file.build)
    total = len(file.runs) + (0 if replace else await redis.llen(key))
    if total > MAX_RUNS:
        raise FieldError("runs", f"a build may have {MAX_RUNS}. Replace its earlier ones.")
    async with redis.pipeline(transaction=True) as atomic:
        atomic.sadd(keys.BUILDS, file.build)
        if replace:
            atomic.delete(key)
        for run in file.runs:
            atomic.rpush(key, zlib.compress(run.model_dump_json(exclude_none=True).encode()))
        await atomic.execute()
    return Build(build=file.build, runs=total)


async def read_build(redis: Redis, label: str) -> RunFile | None:
    stored = await redis.lrange(keys.runs(label), 0, -1)
    runs = [
        RecordedRun.model_validate_json(zlib.decompress(run))
        for run in stored
        if isinstance(run, bytes)
    ]
    return RunFile(version=1, build=label, runs=runs) if runs else None
