"""Registration and sessions."""

import secrets

from aiohttp import web

from ..shared import call, refusal

routes = web.RouteTableDef()
users: dict[str, tuple[str, int]] = {}
sessions: dict[str, int] = {}


@routes.post("/register")
async def register(request: web.Request) -> web.Response:
    body = await request.json()
    if body["name"] in users:
        raise refusal("the name is taken")
    balance = (await call("config", "/settings/limits"))["opening_balance"]
    created = await call("accounts", "/accounts", {"name": body["name"], "balance": balance})
    users[body["name"]] = (body["password"], created["account"])
    return web.json_response(created, status=201)


@routes.post("/login")
async def login(request: web.Request) -> web.Response:
    body = await request.json()
    password, account = users.get(body["name"], (None, 0))
    if password != body["password"]:
        raise refusal("wrong name or password")
    await call("accounts", f"/accounts/{account}/logins", {})
    session = secrets.token_hex(16)
    sessions[session] = account
    return web.json_response({"session": session})


@routes.post("/logout")
async def logout(request: web.Request) -> web.Response:
    ended = sessions.pop((await request.json())["session"], None)
    return web.json_response({"ended": ended is not None})


@routes.get("/sessions/{id}")
async def read_session(request: web.Request) -> web.Response:
    if account := sessions.get(request.match_info["id"]):
        return web.json_response({"account": account})
    raise web.HTTPNotFound(text="log in first")
