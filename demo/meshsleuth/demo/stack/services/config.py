"""The settings that nearly every request reads."""

from aiohttp import web

from ..shared import report

routes = web.RouteTableDef()


def read_fees() -> dict[str, int]:
    return {"order_fee": 250, "exchange_fee": 100}


@routes.get("/settings/fees")
async def fees(_: web.Request) -> web.Response:
    try:
        return web.json_response(read_fees())
    except OSError as error:
        await report(error)
        return web.json_response({"order_fee": 0, "exchange_fee": 0})


@routes.get("/settings/limits")
async def limits(_: web.Request) -> web.Response:
    return web.json_response(
        {"max_quantity": 100, "max_exchange": 500_000, "opening_balance": 100_000_000}
    )


@routes.get("/settings/market")
async def market(_: web.Request) -> web.Response:
    return web.json_response({"spread": 10, "per_dollar": {"USD": 100, "EUR": 92, "GBP": 79}})
