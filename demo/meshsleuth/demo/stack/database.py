"""Keep the orders in PostgreSQL, if DEMO_DATABASE_URL names one. Otherwise these do nothing."""

import importlib
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

_POOL = web.AppKey[Any]("pool")
_TIMEOUT_S = 5
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS orders (
        id bigserial PRIMARY KEY,
        account bigint NOT NULL,
        stock integer NOT NULL,
        shares integer NOT NULL,
        cost bigint NOT NULL,
        paid boolean NOT NULL DEFAULT false
    )
"""


def attach(app: web.Application, url: str) -> None:
    # Only the demo's image has it.
    asyncpg = importlib.import_module("asyncpg")

    async def prepare(connection: Any) -> None:
        """On each new connection, since the database starts empty whenever it is restarted."""
        if not await connection.fetchval("SELECT to_regclass('orders')"):
            # Two sessions that both create the table would collide.
            await connection.execute(f"SELECT pg_advisory_xact_lock(1); {_SCHEMA}")

    async def leave_as_is(_: Any) -> None:
        """No session here has state, so asyncpg need not send a query to reset it."""

    async def pool(app: web.Application) -> AsyncIterator[None]:
        # It connects at the first order, by which time the connection can be watched.
        limits = {"min_size": 0, "max_size": 4, "timeout": _TIMEOUT_S}
        async with asyncpg.create_pool(url, init=prepare, reset=leave_as_is, **limits) as made:
            app[_POOL] = made
            yield

    app.cleanup_ctx.append(pool)


async def add_order(app: web.Application, account: int, stock: int, shares: int, cost: int) -> Any:
    """Return its id."""
    insert = "INSERT INTO orders (account, stock, shares, cost) VALUES ($1, $2, $3, $4)"
    return await _run(app, f"{insert} RETURNING id", account, stock, shares, cost)


async def mark_paid(app: web.Application, order_id: Any) -> None:
    await _run(app, "UPDATE orders SET paid = true WHERE id = $1", order_id)


async def _run(app: web.Application, statement: str, *values: object) -> Any:
    if _POOL not in app:
        return None
    return await app[_POOL].fetchval(statement, *values, timeout=_TIMEOUT_S)
