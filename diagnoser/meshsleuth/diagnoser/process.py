"""Run a diagnoser, or only its intake, until it is told to stop."""

import asyncio
import gc
import logging
import re
import signal
import socket
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import uvloop
from aiohttp import web
from redis.asyncio import Redis
from redis.exceptions import BusyLoadingError, ResponseError

from meshsleuth.common.addresses import Address, cannot_listen
from meshsleuth.common.api_token import ensure_token
from meshsleuth.common.errors import UserError
from meshsleuth.common.web.problems import MAX_BODY_BYTES
from meshsleuth.contracts.records import FORMAT
from meshsleuth.contracts.redis import keys, store
from meshsleuth.contracts.redis.errors import explain, public_url
from meshsleuth.diagnoser.api.app import make_app, make_intake_app
from meshsleuth.diagnoser.api.routes.telemetry import GAUGES, INTAKE
from meshsleuth.diagnoser.api.state import ANALYSIS_POOL
from meshsleuth.diagnoser.export.destinations import protocol_for
from meshsleuth.diagnoser.export.gauges import Gauges
from meshsleuth.diagnoser.ingest.consumer import Consumer

logger = logging.getLogger(__name__)

_REDIS_TIMEOUT_S = 3.0
_OLDEST_REDIS = (6, 2)
"""The first that can trim a stream up to an id."""
_ALLOCATIONS_PER_COLLECTION = 100_000
_MAX_URL_BYTES = 2**17
"""Room for a ranking that leaves out a thousand stretches of time."""


@dataclass(frozen=True)
class Settings:
    listen: Address
    redis_url: str
    allowed_hosts: Sequence[str]
    published_on: str
    """Differs from `listen` in a container, whose port Docker publishes."""
    project: str | None


def run(settings: Settings) -> None:
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    async with aclosing(store.connect(settings.redis_url)) as redis:
        await _check_store(redis, settings.redis_url)
        app = make_app(
            redis, ensure_token(), settings.published_on, settings.allowed_hosts, settings.project
        )
        # Holding the port shows that no other live diagnoser has this name.
        consumer = Consumer(redis, settings.redis_url, f"{socket.gethostname()}/{settings.listen}")
        async with _listening(app, settings.listen):
            work = [*_exports(consumer, app[GAUGES]), consumer.run()]
            gc.freeze()
            # Open transactions live for a minute and hold no cycles, so collecting often is waste.
            gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
            logger.info("The diagnoser answers at http://%s.", settings.listen)
            await _until_stopped(work)
        app[ANALYSIS_POOL].close()


def run_intake(redis_url: str, http: Address, grpc: Address) -> None:
    """Serve OTLP and `/metrics`, and nothing else, to a network that has no token."""
    from meshsleuth.diagnoser.otlp_intake.grpc_server import start_grpc_intake

    async def serve() -> None:
        async with aclosing(store.connect(redis_url)) as redis:
            await _check_store(redis, redis_url)
            async with _listening(app := make_intake_app(redis), http):
                server = await start_grpc_intake(app[INTAKE], grpc, MAX_BODY_BYTES)
                await _until_stopped([])
                await server.stop(1)

    uvloop.run(serve())


def _exports(consumer: Consumer, gauges: Gauges) -> list[Coroutine[Any, Any, None]]:
    for_spans, for_gauges = protocol_for("TRACES"), protocol_for("METRICS")
    if not (for_spans or for_gauges):
        return []
    from meshsleuth.diagnoser.export.otlp_exporter import SpanExport, export_gauges

    work = [export_gauges(for_gauges, gauges, lambda: consumer.leads)] if for_gauges else []
    if for_spans:
        spans = SpanExport(for_spans)
        consumer.on_counted = spans.offer
        work.append(spans.run())
    return work


@asynccontextmanager
async def _listening(app: web.Application, address: Address) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, max_line_size=_MAX_URL_BYTES)
    await runner.setup()
    try:
        await web.TCPSite(runner, *address).start()
    except OSError as error:
        raise cannot_listen(address, error) from None
    yield
    await runner.cleanup()


async def _until_stopped(work: Sequence[Coroutine[Any, Any, None]]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(one) for one in work]
        await stop.wait()
        for task in tasks:
            task.cancel()


async def _check_store(redis: Redis, url: str) -> None:
    """Wait a moment for a Redis that starts beside us, and refuse data from a later version."""
    give_up = time.monotonic() + _REDIS_TIMEOUT_S
    while True:
        try:
            # Read first, because a full Redis refuses the write and only we can make room.
            if (stored := await redis.get(keys.FORMAT)) is None:
                await redis.set(keys.FORMAT, FORMAT, nx=True)
                continue
            break
        except store.STORE_ERRORS as error:
            if time.monotonic() > give_up and not isinstance(error, BusyLoadingError):
                raise UserError(explain(error, url)) from None
            await asyncio.sleep(0.1)
    if stored != str(FORMAT).encode():
        raise UserError(
            f"Redis at {public_url(url)} holds data from a later meshsleuth. "
            "Upgrade, or use another database."
        )
    await _check_version(redis, url)


async def _check_version(redis: Redis, url: str) -> None:
    # An ACL or a proxy may forbid the question.
    with suppress(ResponseError):
        version = str((await redis.info("server")).get("redis_version", ""))
        if (found := re.match(r"(\d+)\.(\d+)", version)) and (
            (int(found[1]), int(found[2])) < _OLDEST_REDIS
        ):
            raise UserError(
                f"Redis at {public_url(url)} is version {version}, which is too old. "
                "Use Redis 6.2 or later, or Valkey."
            )
