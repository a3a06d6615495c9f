"""The protocol of MySQL and MariaDB.

The server greets, the client logs in, and then each command gets its response in order. A response
is an OK, an error, or result sets, whose packets are skipped up to the one that closes each set.
"""

import re
import struct
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, cast

from meshsleuth.contracts.protocols.base import (
    CONNECT,
    OTHER,
    Decoder,
    Rejection,
    SpanAttributes,
    TransactionState,
    UndecodableError,
    opens_like,
)
from meshsleuth.contracts.protocols.parts import ErrorName, Exchange, Part
from meshsleuth.contracts.protocols.sql import mysql_packets as wire
from meshsleuth.contracts.protocols.sql import statements
from meshsleuth.contracts.protocols.sql.mysql_errors import OF_LOGINS, OF_STATEMENTS, ServerError
from meshsleuth.contracts.protocols.sql.mysql_packets import MAX_PAYLOAD, number, packet
from meshsleuth.contracts.protocols.sql.statements import (
    MAX_PREPARED,
    MAX_READ_BYTES,
    UNKNOWN_STATEMENT,
    Statement,
    StatementExchange,
)
from meshsleuth.contracts.records import Call

_HEADER = struct.Struct("<I").unpack_from
_GREETING = re.compile(rb".[\0\1]\0\0(?:\n[1-9]|\xff.[\4\x0c-\x13])", re.DOTALL)
_USUAL_GREETING = b"J\0\0\0\n8\4"

_OK, _SEND_FILE, _EOF, _ERROR = 0, 0xFB, 0xFE, 0xFF
_PROGRESS = b"\xff\xff\xff"
_FAST_LOGIN = b"\1\3"
_QUERY, _PREPARE, _EXECUTE, _CLOSE, _FETCH, _BULK_EXECUTE = 0x03, 0x16, 0x17, 0x19, 0x1C, 0xFA
_FIELD_LIST, _STATISTICS, _CHANGE_USER, _RESET_STATEMENT = 0x04, 0x09, 0x11, 0x1A
_WITHOUT_REPLY = (0x01, 0x18, _CLOSE)
_REPLICATION = (0x12, 0x1E)
_OPERATIONS = {0x02: "USE", _FIELD_LIST: "SHOW", 0x0E: "PING", _CHANGE_USER: CONNECT, 0x1F: "RESET"}
_PING = packet(0, b"\x0e")
_JUST_PREPARED = 2**32 - 1
"""MariaDB's clients send this as a statement's id, right behind its COM_STMT_PREPARE."""


@dataclass
class _Prepared:
    statement: Statement
    traceparent: bytes | None = None
    parameters: int = 0
    unsent_types: bytes | None = None
    """From an execution that a fault kept from the server. The next one takes them along."""


class _Command(StatementExchange):
    expects: Literal["login", "result", "rows", "prepared", "text"] = "result"
    prepared: _Prepared | None = None
    definitions = 0
    """The packets that are still to come after a COM_STMT_PREPARE's OK."""
    is_before_rows = False
    """The next EOF packet only ends the columns' definitions."""
    substitutes = 1
    """How many commands a fault has sent in its place."""
    may_be_rejected = True


class Mysql(Decoder):
    name = "mysql"
    plural = "MySQL calls"
    operation_hint = "a verb and a table ('SELECT orders')"
    errors = (*OF_STATEMENTS, "too_many_connections")

    _phase: Literal["greeting", "login", "commands"] = "greeting"
    _capabilities = _status = _unread = 0
    _request_goes_on = _response_goes_on = False

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.holds_back = True  # The greeting may have to be changed.
        self._queue: deque[_Command] = deque()
        self._prepared: dict[int, _Prepared] = {}

    parse_operation = staticmethod(statements.parse_operation)

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        return statements.span_attributes("mysql", call)

    @property
    def transaction(self) -> TransactionState:
        return "open" if self._status & wire.IN_TRANSACTION or self._queue else "none"

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        return False if from_client else opens_like(from_server, _GREETING, _USUAL_GREETING)

    def read_request(self, data: bytes, start: int) -> Part | None:
        if unread := self._unread:
            self._unread = 0
            return Part(unread, self._queue[-1] if self._queue else None)
        if len(data) < start + 4:
            return None
        length = _HEADER(data, start)[0] & MAX_PAYLOAD
        if self._request_goes_on or (self._queue and self._queue[0].awaits_client):
            return self._read_continuation(length)
        if len(data) < (read_to := start + 4 + min(length, MAX_READ_BYTES)):
            return None
        payload = data[start + 4 : read_to]
        if self._phase == "login":
            return self._read_login(payload, 4 + length)
        if self._phase == "greeting" or data[start + 3] or not payload:
            raise UndecodableError
        self._request_goes_on, kind = length == MAX_PAYLOAD, payload[0]
        if kind == _CLOSE:
            self._prepared.pop(number(payload, 1, 4), None)
        if kind in _WITHOUT_REPLY:
            return Part(4 + length)
        if kind in _REPLICATION:
            return Part(4 + length, then="relay")
        command = self._read_command(kind, payload)
        # An error's packet must follow the request's in number, and we hold only the first.
        command.may_be_rejected = not self._request_goes_on
        self._queue.append(command)
        if kind == _EXECUTE and command.prepared and command.prepared.unsent_types:
            return self._with_unsent_types(command, command.prepared, payload, length)
        return Part(4 + length, command)

    def _read_continuation(self, length: int) -> Part:
        """The rest of a long command, a step of a login, or a piece of a file."""
        if self._request_goes_on:
            self._request_goes_on = length == MAX_PAYLOAD
            return Part(4 + length)
        command = self._queue[0]
        command.awaits_client = command.expects != "login" and length > 0
        return Part(4 + length, command, False)

    def _read_login(self, payload: bytes, length: int) -> Part:
        wanted = number(payload, 0, 4)
        if not wanted & wire.PROTOCOL_41:
            raise UndecodableError
        if wanted & wire.SSL:
            return Part(length, then="tls")
        self._phase, self._capabilities = "commands", self._capabilities & wanted
        login = self._command(Statement(CONNECT, None))
        login.expects = "login"
        self._queue.append(login)
        return Part(length, login)

    def _command(self, statement: Statement, traceparent: bytes | None = None) -> _Command:
        return _Command(statement, traceparent, bool(self._status & wire.IN_TRANSACTION))

    def _read_command(self, kind: int, payload: bytes) -> _Command:
        if kind in (_QUERY, _PREPARE):
            has_attributes = kind == _QUERY and self._capabilities & wire.QUERY_ATTRIBUTES
            sql = payload[wire.after_attributes(payload) if has_attributes else 1 :]
            dialect = statements.mysql_dialect(
                backslashes=not self._status & wire.NO_BACKSLASH_ESCAPES
            )
            command = self._command(
                statements.read_statement(sql, dialect, folds_case=False),
                statements.traceparent_in(sql) if b"traceparent" in sql else None,
            )
            if kind == _PREPARE:
                command.expects, command.is_tentative = "prepared", True
                command.prepared = _Prepared(command.source, command.traceparent)
                self._prepared[_JUST_PREPARED] = command.prepared
        elif kind in (_EXECUTE, _BULK_EXECUTE, _FETCH):
            prepared = self._prepared.get(number(payload, 1, 4)) or _Prepared(UNKNOWN_STATEMENT)
            command = self._command(prepared.statement, prepared.traceparent)
            command.prepared = prepared
            if kind == _FETCH:
                command.operation, command.expects = "FETCH", "rows"
        else:
            command = self._command(Statement(_OPERATIONS.get(kind, OTHER), None))
            command.is_tentative = kind not in _OPERATIONS
            if kind == _CHANGE_USER:
                command.expects = "login"
            elif kind in (_FIELD_LIST, _STATISTICS):
                command.expects = "rows" if kind == _FIELD_LIST else "text"
        return command

    def _types_in(self, execute: bytes, prepared: _Prepared) -> slice:
        has_attributes = bool(self._capabilities & wire.QUERY_ATTRIBUTES)
        return wire.types_in(execute, prepared.parameters, has_attributes=has_attributes)

    def _with_unsent_types(
        self, command: _Command, prepared: _Prepared, payload: bytes, length: int
    ) -> Part:
        """Only as much as has been read is replaced. The other values follow as they come."""
        place, types = self._types_in(payload, prepared), prepared.unsent_types or b""
        prepared.unsent_types = None
        if payload[place.start] or length + len(types) >= MAX_PAYLOAD:
            return Part(4 + length, command)
        self._unread = length - len(payload)
        header = (length + len(types) - 1).to_bytes(4, "little")
        changed = header + payload[: place.start] + types + payload[place.stop :]
        return Part(4 + len(payload), command, not self._unread, replacement=changed)

    def read_response(self, data: bytes, start: int) -> Part | None:
        command = self._queue[0] if self._queue else None
        at, size = start, len(data)
        while at + 4 <= size:
            length = _HEADER(data, at)[0] & MAX_PAYLOAD
            end = at + 4 + length
            if self._response_goes_on or length == MAX_PAYLOAD:
                self._response_goes_on = length == MAX_PAYLOAD
            elif not length:
                raise UndecodableError
            elif at + 4 == size:
                break
            elif not (command and command.expects == "rows" and data[at + 4] < _EOF):
                if (read_to := min(end, at + MAX_READ_BYTES)) > size:
                    break
                payload = data[at + 4 : read_to]
                if command is None:
                    return self._read_unasked(payload, end - start)
                if command.injected_error:
                    return self._replace(command, payload, end - start, data[at + 3])
                if self._is_last(command, payload):
                    is_compressed = self._capabilities & wire.COMPRESSION
                    then: Literal["relay"] | None = "relay" if is_compressed else None
                    return Part(end - start, self._queue.popleft(), then=then)
            at = end
        return Part(at - start, command, False) if at > start else None

    def _read_unasked(self, payload: bytes, length: int) -> Part:
        if payload[0] == _ERROR and self._phase != "greeting":
            return Part(length)  # The server closes an idle connection, or that of a probe.
        if self._phase != "greeting":
            raise UndecodableError
        if payload[0] == _ERROR:
            ServerError.read(payload).judge(refused := Exchange(CONNECT))
            return Part(length, refused)
        at = wire.capabilities_at(payload)
        offered = number(payload, at, 2)
        self._capabilities = offered | number(payload, at + 5, 2) << 16
        self._phase, self.holds_back = "login", False
        if not (self.declines_tls and offered & wire.SSL):
            return Part(length)
        changed = payload[:at] + (offered & ~wire.SSL).to_bytes(2, "little") + payload[at + 2 :]
        return Part(length, replacement=packet(0, changed))

    def _is_last(self, command: _Command, payload: bytes) -> bool:
        first = payload[0]
        if first == _ERROR:
            if not payload.startswith(_PROGRESS):
                self._fail(command, ServerError.read(payload))
            return not payload.startswith(_PROGRESS)
        if command.expects == "login":
            command.awaits_client = first != _OK and payload != _FAST_LOGIN
            if first == _OK:
                self._status = wire.status_of_ok(payload)
            return first == _OK
        if command.expects == "prepared":
            return self._is_last_definition(command, payload)
        if command.expects == "text":
            return True
        has_eofs = not self._capabilities & wire.DEPRECATE_EOF
        if first in (_OK, _EOF):
            is_eof = first == _EOF and has_eofs
            self._status = number(payload, 3, 2) if is_eof else wire.status_of_ok(payload)
            if command.is_before_rows and not self._status & wire.CURSOR_EXISTS:
                command.is_before_rows = False
                return False
            command.expects = "result"
            return not self._status & wire.MORE_RESULTS
        if first == _SEND_FILE:
            command.awaits_client = True
        else:
            command.expects, command.is_before_rows = "rows", has_eofs
        return False

    def _fail(self, command: _Command, error: ServerError) -> None:
        error.judge(command)
        if command.expects == "prepared" and len(self._queue) > 1:
            execution = self._queue[1]
            # It was sent right behind, and can only say that there is no such statement.
            execution.is_tentative |= execution.prepared is command.prepared
        elif command.is_tentative and command.expects != "prepared" and command.prepared:
            command.failure = None

    def _is_last_definition(self, command: _Command, payload: bytes) -> bool:
        if command.definitions:
            command.definitions -= 1
            return not command.definitions
        assert command.prepared
        columns, command.prepared.parameters = number(payload, 5, 2), number(payload, 7, 2)
        if len(self._prepared) > MAX_PREPARED:
            del self._prepared[next(iter(self._prepared))]
        self._prepared[number(payload, 1, 4)] = command.prepared
        has_eofs = not self._capabilities & wire.DEPRECATE_EOF
        command.definitions = sum(n + has_eofs for n in (columns, command.prepared.parameters) if n)
        return not command.definitions

    def errors_for(self, exchange: Exchange) -> Collection[ErrorName]:
        if exchange.operation == CONNECT:
            return OF_LOGINS
        may_fail = cast(_Command, exchange).may_be_rejected and exchange.operation != "ROLLBACK"
        return OF_STATEMENTS if may_fail else ()

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        command, payload, self.holds_back = cast(_Command, exchange), request[4:], True
        if command.operation == CONNECT:
            # The login goes through, because a server bans a host that breaks off too many.
            return Rejection(request)
        substitutes = []
        if command.prepared and payload[0] == _EXECUTE:
            # As the real execution would, this drops the long values that were sent ahead.
            substitutes.append(packet(0, bytes([_RESET_STATEMENT]) + payload[1:5]))
            if command.prepared.parameters:
                types = payload[self._types_in(payload, command.prepared)]
                command.prepared.unsent_types = types if types[0] else None
        # A deadlock ends the whole transaction. Other errors undo only their statement.
        if command.injected_error == "deadlock" or command.operation == "COMMIT":
            no_attributes = b"\0\1" if self._capabilities & wire.QUERY_ATTRIBUTES else b""
            substitutes.append(packet(0, b"\3" + no_attributes + b"ROLLBACK"))
        command.substitutes = len(substitutes) or 1
        return Rejection(b"".join(substitutes) or _PING, command.injected_error == "unavailable")

    def _replace(self, command: _Command, payload: bytes, length: int, sequence: int) -> Part:
        assert command.injected_error
        if command.expects == "login":
            if not self._is_last(command, payload):
                return Part(length, command, False)
            error = OF_LOGINS[command.injected_error]
        else:
            if payload[0] == _OK:
                self._status = wire.status_of_ok(payload)
            command.substitutes -= 1
            if command.substitutes:
                return Part(length, command, False, replacement=b"")
            error = OF_STATEMENTS[command.injected_error]
        error.judge(self._queue.popleft())
        reply = packet(sequence, error.encode())
        return Part(length, command, replacement=reply, then="close" if error.is_fatal else None)
