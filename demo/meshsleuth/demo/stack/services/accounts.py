"""Accounts and their wallets."""

from dataclasses import dataclass

from aiohttp import web

from ..shared import refusal

routes = web.RouteTableDef()


@dataclass
class Account:
    name: str
    wallet: dict[str, int]
    logins: int = 0


accounts: dict[str, Account] = {}


def find(request: web.Request) -> Account:
    if account := accounts.get(request.match_info["id"]):
        return account
    raise web.HTTPNotFound(text="no such account")


def store_balance(wallet: dict[str, int], currency: str, balance: int) -> None:
    wallet[currency] = balance


@routes.post("/accounts")
async def create(request: web.Request) -> web.Response:
    body = await request.json()
    number = len(accounts) + 1
    accounts[str(number)] = Account(body["name"], {"USD": body["balance"]})
    return web.json_response({"account": number}, status=201)


@routes.post("/accounts/{id}/logins")
async def note_login(request: web.Request) -> web.Response:
    account = find(request)
    account.logins += 1
    return web.json_response({"name": account.name, "logins": account.logins})


@routes.get("/accounts/{id}/wallet")
async def read_wallet(request: web.Request) -> web.Response:
    return web.json_response({"wallet": find(request).wallet})


@routes.post("/accounts/{id}/wallet")
async def change_wallet(request: web.Request) -> web.Response:
    changes = (await request.json())["changes"]
    wallet = find(request).wallet
    after = wallet | {name: wallet.get(name, 0) + change for name, change in changes.items()}
    if min(after.values()) < 0:
        raise refusal("not enough money")
    for currency in changes:
        store_balance(wallet, currency, after[currency])
    return web.json_response({"wallet": after})
