"""Log a browser in without showing it the API token.

The token buys a code, which travels in a URL and so works only once. The code buys a session
secret, which the page sends in a header. A cookie would also go to every other port of the host,
and along with requests that other sites make.
"""

import hashlib
import hmac
import secrets

from aiohttp import web
from pydantic import BaseModel, Field
from redis.asyncio import Redis

from meshsleuth.common.web.auth import bearer_of
from meshsleuth.common.web.models import Input
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.logins import LoginCode
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.api.state import REDIS

SESSIONS_PATH = "/api/v1/sessions"
SESSION_PREFIX = "session."
CODE_LIFE_S = 300
SESSION_LIFE_S = 12 * 3600
_MAX_LOGIN_BYTES = 1024


class Login(Input):
    code: str = Field(max_length=100)


class Session(BaseModel):
    secret: str = Field(description="A bearer token that may read, and add and clear faults.")
    expires_in_s: int


async def is_allowed_for_browser(request: web.Request, token: str) -> bool:
    """A session may read, and add and clear faults. Logging in needs no session."""
    is_file = request.path == "/" or request.path.startswith("/dashboard/")
    if (is_file and request.method == "GET") or _is_login(request):
        return True
    if not (secret := bearer_of(request)).startswith(SESSION_PREFIX):
        return False
    if not await _is_session(request.app[REDIS], secret, token):
        raise ProblemError(401, "This browser's login has ended. Run `meshsleuth open` again.")
    return request.method in ("GET", "HEAD") or f"{request.path}/".startswith("/api/v1/faults/")


def _is_login(request: web.Request) -> bool:
    """Anyone may try a code, so nobody may make us read a large body for it."""
    small = 0 < (request.content_length or 0) <= _MAX_LOGIN_BYTES
    plain = "Content-Encoding" not in request.headers
    return (request.method, request.path) == ("POST", SESSIONS_PATH) and small and plain


def _digest(secret: str) -> str:
    """Redis holds only digests, so a copy of its data logs nobody in."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


async def _is_session(redis: Redis, secret: str, token: str) -> bool:
    """A session remembers the token that bought it, so a new token ends every session."""
    bought_with = await redis.get(keys.login("session", _digest(secret)))
    return isinstance(bought_with, bytes) and hmac.compare_digest(
        bought_with, _digest(token).encode()
    )


async def post_login_code(request: web.Request) -> LoginCode:
    """Trade the API token for a code that logs one browser in."""
    code = secrets.token_urlsafe(24)
    key = keys.login("code", _digest(code))
    await request.app[REDIS].set(key, _digest(bearer_of(request)), ex=CODE_LIFE_S)
    return LoginCode(code=code, expires_in_s=CODE_LIFE_S)


async def post_session(request: web.Request, login: Login) -> Session:
    """Trade a login code for a session. This needs no token."""
    redis = request.app[REDIS]
    bought_with = await redis.getdel(keys.login("code", _digest(login.code)))
    if not bought_with:
        raise ProblemError(
            401, "This login link was used already, or is too old. Run `meshsleuth open` again."
        )
    secret = SESSION_PREFIX + secrets.token_urlsafe(32)
    await redis.set(keys.login("session", _digest(secret)), bought_with, ex=SESSION_LIFE_S)
    return Session(secret=secret, expires_in_s=SESSION_LIFE_S)


ROUTES = [
    Route("POST", "/api/v1/login-codes", post_login_code, LoginCode, status=201),
    Route("POST", SESSIONS_PATH, post_session, Session, body=Login, status=201),
]
