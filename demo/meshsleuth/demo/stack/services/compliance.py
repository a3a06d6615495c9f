"""Say whether an exchange is allowed."""

from aiohttp import web

from ..shared import call

routes = web.RouteTableDef()
TRADED = ("EUR", "GBP")


def within_limit(amount: int, limits: dict[str, int]) -> bool:
    return 0 < amount <= limits["max_exchange"]


@routes.get("/currencies/{code}")
async def check_currency(request: web.Request) -> web.Response:
    return web.json_response({"allowed": request.match_info["code"] in TRADED})


@routes.post("/amounts")
async def check_amount(request: web.Request) -> web.Response:
    amount = (await request.json())["amount"]
    limits = await call("config", "/settings/limits")
    return web.json_response({"allowed": within_limit(amount, limits)})
