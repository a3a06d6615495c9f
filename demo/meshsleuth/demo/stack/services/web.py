"""The front door."""

from urllib.parse import quote

from aiohttp import web

from ..shared import call

routes = web.RouteTableDef()


async def account_of(request: web.Request) -> int:
    session = quote(request.headers.get("X-Session") or "none", safe="")
    return int((await call("auth", f"/sessions/{session}"))["account"])


async def for_account(request: web.Request, service: str, path: str) -> web.Response:
    wish = {**await request.json(), "account": await account_of(request)}
    return web.json_response(await call(service, path, wish))


@routes.get("/healthz")
async def health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@routes.post("/register")
@routes.post("/login")
@routes.post("/logout")
async def sessions(request: web.Request) -> web.Response:
    return web.json_response(await call("auth", request.path, await request.json()))


@routes.get("/market")
async def market(_: web.Request) -> web.Response:
    return web.json_response(await call("market", "/summary"))


@routes.get("/portfolio")
async def portfolio(request: web.Request) -> web.Response:
    return web.json_response(await call("market", f"/portfolios/{await account_of(request)}"))


@routes.post("/buy")
@routes.post("/sell")
async def trade(request: web.Request) -> web.Response:
    return await for_account(request, "trading", request.path)


@routes.post("/exchange")
async def exchange(request: web.Request) -> web.Response:
    return await for_account(request, "exchange", "/exchanges")
