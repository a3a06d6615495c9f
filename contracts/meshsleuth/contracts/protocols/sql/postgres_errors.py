"""PostgreSQL's errors: which of them fail a call, and those that `abort` sends."""

import re
import struct
from typing import Final, NamedTuple

from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.parts import ErrorName
from meshsleuth.contracts.protocols.sql.statements import StatementExchange, without_unparsed_text

_CAUSED_BY_APPLICATIONS = (
    "23",  # A constraint, such as a duplicate key.
    "25P02",  # The transaction had failed before, and that call has the cause.
    "40001",  # Serializable transactions are meant to be tried again.
    "P000",  # A function's own RAISE, which is how business rules refuse.
    *("42P04", "42P06", "42P07", "42701", "42710"),  # Set-up code makes what exists already.
)
_ASKED_FOR = re.compile(r"could not obtain lock|canceling statement due to user request")
"""NOWAIT and a client's own cancellation share their codes with time-outs."""
_SYNTAX_ERROR = "42601"


class ServerError(NamedTuple):
    code: str
    message: str
    is_fatal: bool = False

    @classmethod
    def read(cls, body: bytes) -> "ServerError":
        fields = {field[:1]: field[1:].decode(errors="replace") for field in body.split(b"\0")}
        severity = fields.get(b"V") or fields.get(b"S")
        return cls(fields.get(b"C", ""), fields.get(b"M", ""), severity in ("FATAL", "PANIC"))

    def encode(self) -> bytes:
        severity = "FATAL" if self.is_fatal else "ERROR"
        body = f"S{severity}\0V{severity}\0C{self.code}\0M{self.message}\0\0"
        return message(b"E", body.encode())

    def judge(self, exchange: StatementExchange) -> None:
        exchange.error_code = self.code
        is_normal = self.code.startswith(_CAUSED_BY_APPLICATIONS) or _ASKED_FOR.match(self.message)
        if self.is_fatal or not is_normal:
            exchange.failure = f"{self.code} {without_values(self.message, self._names(exchange))}"
        if self.code == _SYNTAX_ERROR:
            exchange.statement = without_unparsed_text(exchange.statement)

    def _names(self, exchange: StatementExchange) -> set[str]:
        # Of class 42, a translated message quotes names. Any other may quote a value.
        quotes_names = self.code.startswith("42") and self.code != _SYNTAX_ERROR
        return exchange.source.names if quotes_names else set()


OF_STATEMENTS: Final[dict[ErrorName, ServerError]] = {
    "unavailable": ServerError(
        "57P01", "terminating connection due to administrator command", True
    ),
    "deadlock": ServerError("40P01", "deadlock detected"),
    "timeout": ServerError("57014", "canceling statement due to statement timeout"),
    "read_only": ServerError("25006", "cannot execute {verb} in a read-only transaction"),
    "out_of_memory": ServerError("53200", "out of memory"),
}
OF_LOGINS: Final[dict[ErrorName, ServerError]] = {
    "unavailable": ServerError("57P03", "the database system is shutting down", True),
    "too_many_connections": ServerError("53300", "sorry, too many clients already", True),
}


def message(kind: bytes, body: bytes) -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body
