"""Find out whom a client span called, or where a producer span sent its message."""

import ipaddress
import re
import sys
from functools import lru_cache

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.spans.attributes import Attributes, first_of

_HOSTS = ("server.address", "net.peer.name", "peer.hostname", "http.host", "url.full", "http.url")
_SYSTEMS = ("db.system.name", "db.system", "db.type", "messaging.system")
_SOCKETS = (
    *("network.peer.address", "net.sock.peer.addr", "net.peer.ip"),
    *("peer.address", "peer.ipv4", "peer.ipv6"),
)
_AUTHORITY = re.compile(r"(?:[a-zA-Z][\w+.:-]*:///?)?(?:[^/?]*@)?(\[[^]]*\]|[^/:?;]*)")
_RPC_NAME = re.compile(r"/?(\w+(?:\.\w+)+)/\w+")


def peer_of(name: str, attributes: Attributes) -> str | None:
    """Take the most telling clue. An address changes with each restart, so a name goes first."""
    if named := first_of(attributes, "service.peer.name", "peer.service"):
        return _storable(_host_in(named) if "://" in named else named)
    host = _host_in(first_of(attributes, *_HOSTS))
    if host and not is_address(host):
        return _storable(host)
    return _storable(
        first_of(attributes, "rpc.service")
        or first_of(attributes, "rpc.method").strip("/").rpartition("/")[0]
        or host
        or first_of(attributes, *_SYSTEMS)
        or rpc_service_in(name)
        or _host_in(first_of(attributes, *_SOCKETS))
    )


def rpc_service_in(name: str) -> str:
    """Return `shop.Cart` for a span named `shop.Cart/Add`, and else an empty text."""
    return found[1] if (found := _RPC_NAME.fullmatch(name)) else ""


@lru_cache(maxsize=4096)
def is_address(peer: str) -> bool:
    try:
        ipaddress.ip_address(peer)
    except ValueError:
        return False
    return True


def _host_in(text: str) -> str:
    """Leave out the scheme, the user, the port and the path, whichever of them there are."""
    if "/" not in text and is_address(text):
        return text
    found = _AUTHORITY.match(text)
    return found[1].strip("[]") if found else ""


@lru_cache(maxsize=4096)
def _storable(peer: str) -> str | None:
    return sys.intern(redact(peer)[:253]) or None
