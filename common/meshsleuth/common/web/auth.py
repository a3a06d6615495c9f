"""Check each request's Host header and API token.

The Host check stops a web page from reaching a loopback API through a name that it controls
(DNS rebinding). An address cannot be rebound, but on loopback no other address is ours.
"""

import hmac
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from meshsleuth.common.addresses import is_loopback
from meshsleuth.common.web.problems import ProblemError

PROBES = ("/healthz", "/readyz")


type Exemption = Callable[[web.Request, str], Awaitable[bool]]
"""Given a request that lacks the API token, and that token, it says whether to let it in."""


def guard(
    token: str, published_on: str, allowed_hosts: Iterable[str], exemption: Exemption | None = None
) -> Middleware:
    private = is_loopback(published_on)
    own_names = () if private else (published_on, socket.gethostname())
    names = {name.lower() for name in (*own_names, *allowed_hosts)}

    def is_ours(header: str) -> bool:
        try:
            host = urlsplit(f"//{header}").hostname or ""
            if "@" in header or is_loopback(host) or host in names:
                return "@" not in header
            return not private and bool(ipaddress.ip_address(host))
        except ValueError:
            return False

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not is_ours(host := request.headers.get("Host", "localhost")):
            raise ProblemError(
                421,
                f"This server does not answer to {host[:100]!r}. "
                "Use its address, or start it with --allow-host NAME.",
            )
        reads = request.method in ("GET", "HEAD")
        is_allowed = (reads and (private or request.path in PROBES)) or _has_token(request, token)
        if not (is_allowed or (exemption and await exemption(request, token))):
            raise ProblemError(
                401,
                "This needs the API token, as `Authorization: Bearer TOKEN`. "
                "Set MESHSLEUTH_TOKEN to it; `meshsleuth token` prints it on its machine.",
            )
        response = await handler(request)
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return check


def bearer_of(request: web.Request) -> str:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _has_token(request: web.Request, token: str) -> bool:
    given = bearer_of(request)
    return bool(given) and hmac.compare_digest(given.encode(errors="replace"), token.encode())
