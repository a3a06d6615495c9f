"""Views of the market and of a portfolio."""

import asyncio

from aiohttp import web

from ..shared import call

routes = web.RouteTableDef()


@routes.get("/summary")
async def summary(_: web.Request) -> web.Response:
    stocks = (await call("quotes", "/quotes"))["stocks"]
    quotes = await asyncio.gather(*(call("quotes", f"/quotes/{stock}") for stock in stocks))
    return web.json_response({"prices": {quote["symbol"]: quote["price"] for quote in quotes}})


@routes.get("/portfolios/{id}")
async def portfolio(request: web.Request) -> web.Response:
    account = request.match_info["id"]
    per_dollar = (await call("config", "/settings/market"))["per_dollar"]
    wallet = (await call("accounts", f"/accounts/{account}/wallet"))["wallet"]
    held = await call("orders", f"/holdings/{account}")
    cash = sum(amount * 100 // per_dollar[currency] for currency, amount in wallet.items())
    return web.json_response({**held, "wallet": wallet, "cash": cash})
