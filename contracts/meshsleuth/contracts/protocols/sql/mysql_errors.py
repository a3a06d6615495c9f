"""MySQL's and MariaDB's errors: which of them fail a call, and those that `abort` sends."""

from typing import Final, NamedTuple

from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.parts import ErrorName, Exchange
from meshsleuth.contracts.protocols.sql.statements import without_unparsed_text

_CAUSED_BY_APPLICATIONS = frozenset(
    {
        *(1022, 1048, 1062, 1169, 1216, 1217, 1451, 1452, 1586, 3819, 4025),  # A constraint.
        *(1643, 1644),  # A procedure's own SIGNAL, which is how business rules refuse.
        *(1007, 1050, 1060, 1061),  # Set-up code makes what exists already.
        *(1020, 3572),  # A conflict that is meant to be tried again, and NOWAIT.
        1295,  # Drivers then send the statement unprepared.
    }
)
_SYNTAX_ERROR, _LOCK_WAIT_TIMEOUT = 1064, 1205
_PROBE = "select $$"
"""MySQL's client learns from this one's error whether the server has dollar quotes."""


class ServerError(NamedTuple):
    code: int
    state: str
    message: str
    is_fatal: bool = False

    @classmethod
    def read(cls, payload: bytes) -> "ServerError":
        text = payload[3:].decode(errors="replace")
        state, message = (text[1:6], text[6:]) if text.startswith("#") else ("", text)
        return cls(int.from_bytes(payload[1:3], "little"), state, message)

    def encode(self) -> bytes:
        return b"\xff" + self.code.to_bytes(2, "little") + f"#{self.state}{self.message}".encode()

    def judge(self, exchange: Exchange) -> None:
        exchange.error_code = str(self.code)
        if exchange.injected_error or not self._is_normal(exchange.statement or ""):
            exchange.failure = f"{self.code} {without_values(self.message)}"
        if self.code == _SYNTAX_ERROR:
            exchange.statement = without_unparsed_text(exchange.statement)

    def _is_normal(self, statement: str) -> bool:
        if self.code == _LOCK_WAIT_TIMEOUT:
            return "NOWAIT" in statement.upper().split()  # MariaDB has no code for it.
        return self.code in _CAUSED_BY_APPLICATIONS or statement == _PROBE


_SHUTDOWN = ServerError(1053, "08S01", "Server shutdown in progress", True)
OF_STATEMENTS: Final[dict[ErrorName, ServerError]] = {
    "unavailable": _SHUTDOWN,
    "deadlock": ServerError(
        1213, "40001", "Deadlock found when trying to get lock; try restarting transaction"
    ),
    "timeout": ServerError(1205, "HY000", "Lock wait timeout exceeded; try restarting transaction"),
    "read_only": ServerError(
        1290,
        "HY000",
        "The MySQL server is running with the --read-only option so it cannot execute this "
        "statement",
    ),
    "out_of_memory": ServerError(1041, "HY000", "Out of memory."),
}
OF_LOGINS: Final[dict[ErrorName, ServerError]] = {
    "unavailable": _SHUTDOWN,
    "too_many_connections": ServerError(1040, "08004", "Too many connections", True),
}
