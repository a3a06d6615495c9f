"""Tell from a relayed connection's bytes whether closing it would break off a transaction.

Only PostgreSQL and Redis in clear text say so at the edge of a packet. PostgreSQL ends each reply
with `ReadyForQuery`, which carries the state. Redis answers `QUEUED` between `MULTI` and `EXEC`.
"""

import re
from typing import Literal

from meshsleuth.contracts.protocols.base import TransactionState

_READY_FOR_QUERY = b"Z\0\0\0\5"
_POSTGRES_IDLE = _READY_FOR_QUERY + b"I"
_POSTGRES_STARTUP = re.compile(rb"\x00\x00..\x00\x03\x00.", re.DOTALL)
_POSTGRES_ENCRYPTION_REQUEST = b"\0\0\0\x08\x04\xd2\x16"
_POSTGRES_REPLICATION = b"W\0\0\0\7"
_REDIS_COMMAND = re.compile(rb"\*\d+\r\n\$")
_REDIS_QUEUED = b"+QUEUED\r\n"
_REDIS_MULTI = b"*1\r\n$5\r\nMULTI\r\n"


class TransactionSniffer:
    transaction: TransactionState = "unknown"
    _protocol: Literal["undecided", "postgres", "redis", "other"] = "undecided"
    _tail = b""
    """The server's last bytes, since a packet may end inside its last message."""

    def client_sent(self, data: bytes) -> None:
        if self._protocol == "undecided":
            if _POSTGRES_STARTUP.match(data):
                self._protocol = "postgres"
            elif _REDIS_COMMAND.match(data):
                self._protocol = "redis"
            elif not data.startswith(_POSTGRES_ENCRYPTION_REQUEST):
                self._protocol = "other"
        if self._protocol == "postgres":
            self.transaction = "open"  # A statement that runs is a transaction too.
        elif self._protocol == "redis":
            self._tail = b""
            if data[-len(_REDIS_MULTI) :].upper() == _REDIS_MULTI:
                self.transaction, self._tail = "open", _REDIS_MULTI
            elif self.transaction == "unknown":
                self.transaction = "none"

    def server_sent(self, data: bytes) -> None:
        if self._protocol == "postgres":
            self._tail = (self._tail + data[-6:])[-6:]
            if self._tail == _POSTGRES_IDLE:
                self.transaction = "none"
            elif data.startswith(_POSTGRES_REPLICATION):
                # It never ends, and a replica reconnects by itself.
                self._protocol, self.transaction = "other", "unknown"
        elif self._protocol == "redis" and self._tail is not _REDIS_MULTI:
            self.transaction = "open" if data.endswith(_REDIS_QUEUED) else "none"
