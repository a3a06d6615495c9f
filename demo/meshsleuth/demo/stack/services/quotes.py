"""Share prices."""

from aiohttp import web

from ..shared import call

routes = web.RouteTableDef()
STOCKS = {"1": ("ACME", 4_200), "2": ("BOLT", 18_500), "3": ("CRUX", 950), "4": ("DUNE", 31_000)}


def price_of(base: int, spread: int) -> int:
    return base + spread


@routes.get("/quotes")
async def listing(_: web.Request) -> web.Response:
    return web.json_response({"stocks": [int(stock) for stock in STOCKS]})


@routes.get("/quotes/{id}")
async def quote(request: web.Request) -> web.Response:
    if request.match_info["id"] not in STOCKS:
        raise web.HTTPNotFound(text="no such stock")
    symbol, base = STOCKS[request.match_info["id"]]
    spread = (await call("config", "/settings/market"))["spread"]
    return web.json_response({"symbol": symbol, "price": price_of(base, spread)})
