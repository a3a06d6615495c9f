"""Change dollars into another currency."""

from urllib.parse import quote

from aiohttp import web

from ..shared import call, refusal

routes = web.RouteTableDef()


@routes.post("/exchanges")
async def exchange(request: web.Request) -> web.Response:
    wish = await request.json()
    currency, amount = wish["currency"], wish["amount"]
    if not (await call("compliance", f"/currencies/{quote(currency, safe='')}"))["allowed"]:
        raise refusal("that currency is not traded")
    if not (await call("compliance", "/amounts", {"amount": amount}))["allowed"]:
        raise refusal("that amount is over the limit")
    fee = (await call("config", "/settings/fees"))["exchange_fee"]
    per_dollar = (await call("config", "/settings/market"))["per_dollar"]
    received = amount * per_dollar[currency] // 100
    changes = {"USD": -amount - fee, currency: received}
    await call("accounts", f"/accounts/{wish['account']}/wallet", {"changes": changes})
    return web.json_response({"received": received})
