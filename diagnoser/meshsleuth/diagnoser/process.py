"""Run a diagnoser until it is told to stop."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import uvloop
from aiohttp import web
from redis.asyncio import Redis
from redis.exceptions import BusyLoadingError

from meshsleuth.contracts import keys, store
from meshsleuth.contracts.addresses import Address, cannot_listen
from meshsleuth.contracts.errors import UserError
from meshsleuth.contracts.records import FORMAT
from meshsleuth.contracts.tokens import ensure_token
from meshsleuth.diagnoser.api.app import make_app
from meshsleuth.diagnoser.api.guard import guard
from meshsleuth.diagnoser.ingest.worker import Worker

logger = logging.getLogger(__name__)

_REDIS_PATIENCE_S = 3.0


@dataclass(frozen=True)
class Settings:
    listen: Address
    redis_url: str
    allowed_hosts: Sequence[str]
    published_on: str
    """Differs from `listen` in a container, whose port Docker publishes."""


def run(settings: Settings) -> None:
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    async with store.connect(settings.redis_url) as redis:
        await _check_store(redis, settings.redis_url)
        app = make_app(redis, guard(ensure_token(), settings.published_on, settings.allowed_hosts))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, *settings.listen).start()
        except OSError as error:
            raise cannot_listen(settings.listen, error) from None
        # Holding the port shows that no other live worker has this name.
        name = f"{socket.gethostname()}/{settings.listen}"
        ingest = asyncio.create_task(Worker(redis, settings.redis_url, name).run())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, ingest.cancel)
        logger.info("The diagnoser answers at http://%s.", settings.listen)
        with suppress(asyncio.CancelledError):
            await ingest
        await runner.cleanup()


async def _check_store(redis: Redis, url: str) -> None:
    """Wait a moment for a Redis that starts beside us, and refuse data from a later version."""
    give_up = time.monotonic() + _REDIS_PATIENCE_S
    while True:
        try:
            await redis.set(keys.FORMAT, FORMAT, nx=True)
            stored = await redis.get(keys.FORMAT)
            break
        except store.STORE_ERRORS as error:
            if time.monotonic() > give_up and not isinstance(error, BusyLoadingError):
                raise UserError(
                    f"{store.unreachable(url, error)} Start it, or check --redis."
                ) from None
            await asyncio.sleep(0.1)
    if stored != str(FORMAT).encode():
        raise UserError(
            f"Redis at {store.public_url(url)} holds data from a later meshsleuth. "
            "Upgrade, or use another database."
        )
