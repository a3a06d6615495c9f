"""Name the hosts outside the stack by what the client calls them."""

import re

from meshsleuth.common.redaction import host_without_tokens
from meshsleuth.contracts.naming.spelling import SERVICE_PATTERN

MAX_HOSTS = 200
OTHER_HOSTS = "other-hosts"
_MAX_ADDRESSES = 4096
_PORT = re.compile(r":\d*$")


class ExternalHosts:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self._by_address: dict[str, str] = {}
        """For a connection that fails before it says a name."""

    def name(self, address: str, host: bytes) -> str:
        name = _PORT.sub("", host.decode("latin-1").lower()).rstrip(".")
        if not re.fullmatch(SERVICE_PATTERN, name):
            name = self._by_address.get(address, address)
        else:
            name = host_without_tokens(name)
            if len(self._by_address) < _MAX_ADDRESSES:
                self._by_address[address] = name
        if name not in self.names and len(self.names) >= MAX_HOSTS:
            name = OTHER_HOSTS
        self.names.add(name)
        return name
