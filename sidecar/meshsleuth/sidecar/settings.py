"""How one sidecar is wired, from its command line or by the launcher."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.naming.spelling import service_name


class Port(NamedTuple):
    listen: Address
    upstream: Address
    callee: str | None
    """None on an inbound port."""

    @classmethod
    def parse(cls, text: str, *, inbound: bool) -> Self:
        flag, form = ("--inbound", "") if inbound else ("--outbound", "CALLEE=")
        parts = text.split("=")
        if len(parts) != (2 if inbound else 3):
            example = f"{form.lower()}127.0.0.1:8080=127.0.0.1:9080"
            raise UserError(f"{flag}: {text!r} is not {form}LISTEN=UPSTREAM. Write {example}.")
        try:
            callee = None if inbound else service_name(parts[0])
            listen, upstream = Address.parse(parts[-2]), Address.parse(parts[-1])
        except ValueError as error:
            raise UserError(f"{flag}: {error}.") from None
        here = listen.host in ("0.0.0.0", "::", "localhost") or upstream.host == "localhost"
        if listen == upstream or (
            listen.port == upstream.port and here and is_loopback(upstream.host)
        ):
            raise UserError(f"{flag}: {text} leads back to itself. Listen on another port.")
        return cls(listen, upstream, callee)


@dataclass(frozen=True)
class Settings:
    service: str
    redis_url: str
    ports: Sequence[Port] = ()
    config: Path | None = None
    addons: Sequence[Path] = ()
    transparent: bool = False
    pid: int | None = None
    container: str | None = None
    """The id of the container into whose network the launcher has forked us."""
    otlp: Address | None = None
