"""Carry out orders, and keep each account's holdings."""

from collections import Counter, defaultdict

from aiohttp import web

from .. import database
from ..shared import call, refusal

routes = web.RouteTableDef()
holdings: defaultdict[int, Counter[int]] = defaultdict(Counter)
order_counts: Counter[int] = Counter()


@routes.post("/orders")
async def submit(request: web.Request) -> web.Response:
    order = await request.json()
    account, stock, shares = order["account"], order["stock"], order["shares"]
    if holdings[account][stock] + shares < 0:
        raise refusal("not enough shares")
    fee = (await call("config", "/settings/fees"))["order_fee"]
    price = (await call("quotes", f"/quotes/{stock}"))["price"]
    if price <= 0:
        raise web.HTTPInternalServerError(text="the price makes no sense")
    cost = shares * price + fee
    # The order is stored first, so that nobody pays for one that the database has refused.
    order_id = await database.add_order(request.app, account, stock, shares, cost)
    await call("accounts", f"/accounts/{account}/wallet", {"changes": {"USD": -cost}})
    holdings[account][stock] += shares
    order_counts[account] += 1
    await database.mark_paid(request.app, order_id)
    return web.json_response({"cost": cost, "held": holdings[account][stock]}, status=201)


@routes.get("/holdings/{id}")
async def read_holdings(request: web.Request) -> web.Response:
    account = int(request.match_info["id"])
    return web.json_response({"holdings": +holdings[account], "orders": order_counts[account]})
