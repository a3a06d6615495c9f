"""Who may ask what.

The Host check stops a web page from reaching a loopback API through a name that it controls
(DNS rebinding). An address cannot be rebound, but on loopback no other address is ours.
"""

import hmac
import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from meshsleuth.common.addresses import is_loopback
from meshsleuth.diagnoser.api import logins
from meshsleuth.diagnoser.api.problems import ProblemError
from meshsleuth.diagnoser.api.state import REDIS

PROBES = ("/healthz", "/readyz")


def guard(token: str, published_on: str, allowed_hosts: Iterable[str]) -> Middleware:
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
        if not (reads and (private or request.path in PROBES)) and not _is_front_door(request):
            await _authorize(request, token, reads)
        response = await handler(request)
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    return check


def _is_front_door(request: web.Request) -> bool:
    """A browser needs the dashboard's files, and a place to trade its code, to log in at all."""
    is_file = request.path == "/" or request.path.startswith("/dashboard/")
    has_dashboard = REDIS in request.app
    return has_dashboard and ((is_file and request.method == "GET") or logins.is_login(request))


async def _authorize(request: web.Request, token: str, reads: bool) -> None:
    given = logins.bearer_of(request)
    if given and hmac.compare_digest(given.encode(errors="replace"), token.encode()):
        return
    if REDIS in request.app and given.startswith(logins.SESSION_PREFIX):
        if not await logins.is_session(request.app[REDIS], given, token):
            raise ProblemError(401, "This browser's login has ended. Run `meshsleuth open` again.")
        if reads or f"{request.path}/".startswith("/api/v1/faults/"):
            return
    raise ProblemError(
        401,
        "This needs the API token, as `Authorization: Bearer TOKEN`. "
        "Set MESHSLEUTH_TOKEN to it; `meshsleuth token` prints it on its machine.",
    )
