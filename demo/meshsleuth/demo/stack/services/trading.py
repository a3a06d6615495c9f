"""Check a wish to buy or sell, and place the order."""

from aiohttp import web

from ..shared import call, refusal

routes = web.RouteTableDef()


async def place(request: web.Request, direction: int) -> web.Response:
    wish = await request.json()
    limit = (await call("config", "/settings/limits"))["max_quantity"]
    if not 0 < wish["quantity"] <= limit:
        raise refusal(f"trade from 1 to {limit} shares")
    shares = direction * wish["quantity"]
    order = {"account": wish["account"], "stock": wish["stock"], "shares": shares}
    return web.json_response(await call("orders", "/orders", order))


@routes.post("/buy")
async def buy(request: web.Request) -> web.Response:
    return await place(request, +1)


@routes.post("/sell")
async def sell(request: web.Request) -> web.Response:
    return await place(request, -1)
