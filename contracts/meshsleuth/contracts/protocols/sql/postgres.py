"""PostgreSQL's protocol, version 3.

A call is a simple Query, or an Execute with the Parse and Bind before it. A client may send many
before it reads an answer. The server ends each batch with ReadyForQuery, and after an error it
skips to that point. So the queue holds the calls in order, with None for the end of each batch.
"""

import struct
from collections import deque
from collections.abc import Collection
from typing import Literal, cast

from meshsleuth.contracts.protocols.base import (
    CONNECT,
    Decoder,
    Rejection,
    SpanAttributes,
    TransactionState,
    UndecodableError,
    opens_with,
)
from meshsleuth.contracts.protocols.parts import ErrorName, Exchange, Part, Reply, Withdrawn
from meshsleuth.contracts.protocols.sql import statements
from meshsleuth.contracts.protocols.sql.postgres_errors import (
    OF_LOGINS,
    OF_STATEMENTS,
    ServerError,
    message,
)
from meshsleuth.contracts.protocols.sql.statements import (
    MAX_PREPARED,
    MAX_READ_BYTES,
    UNKNOWN_STATEMENT,
    Statement,
    StatementExchange,
)
from meshsleuth.contracts.records import Call

_HEADER = struct.Struct("!BI").unpack_from
_STARTUP = struct.Struct("!II").unpack_from
_CANCEL_REQUEST, _SSL_REQUEST, _GSS_REQUEST = 80877102, 80877103, 80877104
_VERSION_3, _SPECIAL_REQUEST = b"\0\3", b"\x04\xd2\x16"
_NO_ENCRYPTION = b"N"
_MAX_STARTUP_BYTES = 10_000

_QUERY, _PARSE, _BIND, _EXECUTE, _SYNC, _FLUSH, _CLOSE, _FUNCTION = b"QPBESHCF"
_PASSWORD, _COPY_DATA, _COPY_DONE, _COPY_FAIL = b"pdcf"
_UNREAD_REQUESTS = frozenset(b"DX")
_READY, _ERROR, _AUTHENTICATION, _SETTING, _COPY_IN, _COPY_BOTH, _COMPLETE = b"ZERSGWC"
_NOTICE = ord("N")
_UNREAD_RESPONSES = frozenset(b"DTd3tnNAKVHcv")
_ENDS_OF_EXECUTE = b"CIs"
_READ_RESPONSES = frozenset(b"ZERSGW")
_SYNC_MESSAGE = message(b"S", b"")
_SERVER_GOES_ON = (b"\0\0\0\0", b"\0\0\0\x0c")
"""AuthenticationOk and AuthenticationSASLFinal. Any other asks the client for something."""
_MISSING_PORTAL = message(b"E", b"fault injected by meshsleuth\0\0\0\0\0")
_NO_SUCH_PORTAL, _FAILED_TRANSACTION = "34000", "25P02"
_HANDSHAKE = Statement(CONNECT, None)
_UNKNOWN = UNKNOWN_STATEMENT, None

type _Source = tuple[Statement, bytes | None]
"""A statement, and the `traceparent` in its comment."""


class _Query(StatementExchange):
    ends_with = b""
    """The kinds of response that complete it before its batch ends."""
    execute_at: tuple[int, int] | None = None
    """Where its Execute message is in its part."""
    awaits_rollback = False
    """We have sent a ROLLBACK of our own, whose ReadyForQuery the client must not see."""
    has_sent_ahead = False
    """The data of its COPY had ended before the server asked for it."""


class Postgres(Decoder):
    name = "postgres"
    plural = "PostgreSQL calls"
    operation_hint = "a verb and a table ('SELECT orders')"
    errors = (*OF_STATEMENTS, "too_many_connections")

    _phase: Literal["startup", "negotiating", "session"] = "startup"
    _in_transaction = False
    _is_copying = False
    _dialect = statements.postgres_dialect(backslashes=False)
    _error: ServerError | None = None
    """The first of this batch. It can come before the client has sent its Execute."""
    _unexecuted: tuple[_Source, bytes] | None = None
    """What was last parsed or bound, and the kind of response that confirms that."""

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.holds_back = True  # A request for TLS may have to be declined.
        self._queue: deque[_Query | None] = deque()
        self._prepared: dict[bytes, _Source] = {}
        self._portals: dict[bytes, _Source] = {}

    parse_operation = staticmethod(statements.parse_operation)

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        return statements.span_attributes("postgresql", call)

    @property
    def transaction(self) -> TransactionState:
        return "open" if self._in_transaction or self._queue else "none"

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        if from_server or from_client[:2].strip(b"\0"):
            return False
        if opens_with(from_client[4:], _VERSION_3, _SPECIAL_REQUEST) is False:
            return False
        is_startup = from_client.startswith(_VERSION_3, 4)
        if len(from_client) < 8 + is_startup:
            return None
        # Kafka's request for metadata is the same so far. It goes on with a number, and not a name.
        if is_startup and from_client[8] == 0:
            return False
        return 8 <= int.from_bytes(from_client[:4]) <= _MAX_STARTUP_BYTES

    def read_request(self, data: bytes, start: int) -> Part | None:
        if self._phase != "session":
            return self._read_startup(data, start)
        at, size = start, len(data)
        while at + 5 <= size:
            kind, length = _HEADER(data, at)
            end = at + 1 + length
            if length < 4:
                raise UndecodableError
            if kind in _UNREAD_REQUESTS:
                at = end
                continue
            if kind in (_COPY_DATA, _COPY_DONE, _COPY_FAIL, _PASSWORD):
                return self._read_continuation(kind, end - start)
            read_to = end if length <= MAX_READ_BYTES else at + MAX_READ_BYTES
            if read_to > size or (kind == _QUERY and at > start):
                break
            body = data[at + 5 : read_to]
            if kind == _EXECUTE:
                query = self._enqueue(self._portals.get(body[:-5], _UNKNOWN), _ENDS_OF_EXECUTE)
                query.execute_at = at - start, end - start
                if data.startswith(_SYNC_MESSAGE, end):
                    self._queue.append(None)
                    end += 5
                return Part(end - start, query)
            if kind in (_QUERY, _FUNCTION):
                source = self._source(body) if kind == _QUERY else (Statement("CALL", None), None)
                query = self._enqueue(source, b"")
                self._queue.append(None)
                return Part(end - start, query)
            if kind in (_SYNC, _FLUSH):
                return Part(end - start, self._end_batch(kind))
            self._note_names(kind, body)
            at = end
        return Part(at - start) if at > start else None

    def _read_startup(self, data: bytes, start: int) -> Part | None:
        if len(data) < start + 8:
            return None
        length, code = _STARTUP(data, start)
        if self._phase == "negotiating" or not 8 <= length <= _MAX_STARTUP_BYTES:
            raise UndecodableError
        if len(data) < start + length:
            return None
        if code == _CANCEL_REQUEST:
            return Part(length)
        asks_for_encryption = code in (_SSL_REQUEST, _GSS_REQUEST)
        if asks_for_encryption and self.declines_tls:
            return Part(length, facts=[Reply(_NO_ENCRYPTION)], replacement=b"")
        login = self._enqueue((_HANDSHAKE, None), b"")
        if asks_for_encryption:
            self._phase, login.is_tentative = "negotiating", True
        else:
            self._phase, self.holds_back = "session", False
            self._queue.append(None)
        return Part(length, login)

    def _source(self, sql: bytes) -> _Source:
        statement = statements.read_statement(sql, self._dialect, folds_case=True)
        return statement, statements.traceparent_in(sql) if b"traceparent" in sql else None

    def _enqueue(self, source: _Source, ends_with: bytes) -> _Query:
        query = _Query(source[0], source[1], self._in_transaction)
        query.ends_with, self._unexecuted = ends_with, None
        self._queue.append(query)
        return query

    def _note_names(self, kind: int, body: bytes) -> None:
        name, _, rest = body.partition(b"\0")
        if kind == _PARSE:
            names, source = self._prepared, self._source(rest.partition(b"\0")[0])
        elif kind == _BIND:
            names, source = self._portals, self._prepared.get(rest[: rest.find(0)], _UNKNOWN)
        elif kind == _CLOSE:
            (self._prepared if name[:1] == b"S" else self._portals).pop(name[1:], None)
            return
        else:
            raise UndecodableError
        if self._unexecuted and self._unexecuted[0] is not source:
            self._enqueue_unexecuted()  # Drivers prepare several statements in one batch.
        self._unexecuted = source, b"1" if kind == _PARSE else b"2"
        if len(names) >= MAX_PREPARED:
            del names[next(iter(names))]
        if len(name) < 256:
            names[name] = source

    def _enqueue_unexecuted(self) -> _Query | None:
        """Return a call for a statement that is only prepared, since that too can fail or hang."""
        if not self._unexecuted:
            return None
        query = self._enqueue(*self._unexecuted)
        query.is_tentative = True
        return query

    def _end_batch(self, kind: int) -> _Query | None:
        query = self._enqueue_unexecuted()
        if kind == _SYNC and not self._is_copying:
            self._queue.append(None)
        return query

    def _read_continuation(self, kind: int, length: int) -> Part:
        query = self._queue[0] if self._queue else None
        if kind in (_COPY_DONE, _COPY_FAIL):
            if query:
                query.has_sent_ahead = not self._is_copying
            self._is_copying = False
        if query and kind != _COPY_DATA:
            query.awaits_client = False
        return Part(length, query, is_last=False)

    def read_response(self, data: bytes, start: int) -> Part | None:
        queue = self._queue
        if self._phase == "negotiating":
            self._phase = "startup"
            is_refused = data.startswith(_NO_ENCRYPTION, start)
            return Part(1, queue.pop(), then=None if is_refused else "tls")
        query = queue[0] if queue else None
        is_rejected = query is not None and query.injected_error is not None
        at, size = start, len(data)
        while at + 5 <= size:
            kind, length = _HEADER(data, at)
            end = at + 1 + length
            if length < 4:
                raise UndecodableError
            if kind in _UNREAD_RESPONSES and not is_rejected:
                at = end
                continue
            body = b""
            if kind in _READ_RESPONSES:
                if (read_to := min(end, at + MAX_READ_BYTES)) > size:
                    break
                body = data[at + 5 : read_to]
            if query and is_rejected:
                if at > start:
                    break
                if part := self._replace(query, kind, body, end - start):
                    return part
            if kind == _READY:
                return self._read_ready(body, end - start)
            if kind in _READ_RESPONSES:
                if part := self._read_notable(query, kind, body, end - start):
                    return part
            elif query and kind in query.ends_with:
                # The last of a batch waits for its end, since the commit there can fail.
                if len(queue) == 1 or queue[1] is not None:
                    return Part(end - start, queue.popleft())
            elif kind not in b"12CIs" and kind not in _UNREAD_RESPONSES:
                raise UndecodableError
            at = end
        return Part(at - start, query, False) if at > start else None

    def _read_ready(self, status: bytes, length: int) -> Part:
        queue, self._in_transaction = self._queue, status != b"I"
        query = queue.popleft() if queue else None
        skipped = []
        while query and queue and (other := queue.popleft()):
            skipped.append(Withdrawn(other))
        if error := self._error:
            self._error = None
            query = query or _Query(Statement("COMMIT", None), None, True)
            error.judge(query)
        return Part(length, query, True, skipped)

    def _read_notable(
        self, query: _Query | None, kind: int, body: bytes, length: int
    ) -> Part | None:
        if kind == _ERROR:
            error, self._is_copying = ServerError.read(body), False
            self._error = self._error or error
            if query:
                query.awaits_client = False
                if error.is_fatal:
                    error.judge(query)
                    return Part(length, self._queue.popleft())
        elif kind == _SETTING and body.startswith(b"standard_conforming_strings\0"):
            self._dialect = statements.postgres_dialect(backslashes=body.endswith(b"off\0"))
        elif kind == _AUTHENTICATION and query:
            query.awaits_client = not body.startswith(_SERVER_GOES_ON)
        elif kind == _COPY_IN and query:
            query.awaits_client = self._is_copying = not query.has_sent_ahead
            # The server ignores the Sync that followed the Execute.
            while query.execute_at and self._queue[-1] is None:
                self._queue.pop()
        elif kind == _COPY_BOTH:
            return Part(length, query, then="relay")  # Replication.
        return None

    def errors_for(self, exchange: Exchange) -> Collection[ErrorName]:
        if exchange.operation == CONNECT:
            return OF_LOGINS
        # Only a lost connection keeps a client from rolling back.
        return () if exchange.operation == "ROLLBACK" else OF_STATEMENTS

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        query, self.holds_back = cast(_Query, exchange), True
        error = _injected(query)
        # A COMMIT that fails ends its transaction. Any other error leaves it open, and spoilt.
        first = "ROLLBACK;" if query.operation == "COMMIT" else ""
        if query.operation == CONNECT:
            substitute = request
        elif query.execute_at:
            # Its Parse and its Bind go through, so the statement stays prepared.
            query.awaits_rollback = bool(first)
            ours = (message(b"Q", b"ROLLBACK\0") if first else b"") + _MISSING_PORTAL
            substitute = request[: query.execute_at[0]] + ours + request[query.execute_at[1] :]
        else:
            first = "BEGIN;" if query.source.begins_transaction else first
            raises = f"RAISE USING ERRCODE = '{error.code}', MESSAGE = '{error.message}'"
            substitute = message(b"Q", f"{first}DO $$BEGIN {raises}; END$$\0".encode())
        return Rejection(substitute, error.is_fatal and query.operation != CONNECT)

    def _replace(self, query: _Query, kind: int, body: bytes, length: int) -> Part | None:
        """Return None for a response that is the client's own."""
        if kind in (_COMPLETE, _NOTICE):
            return Part(length, query, False, replacement=b"")
        if kind == _READY and query.awaits_rollback:
            query.awaits_rollback = False
            return Part(length, query, False, replacement=b"")
        if query.operation != CONNECT:
            if kind != _ERROR:
                return None
            real = ServerError.read(body)
            is_ours = real.code == _NO_SUCH_PORTAL or not query.execute_at
            if real.is_fatal or real.code == _FAILED_TRANSACTION or not is_ours:
                query.awaits_rollback = False
                return None
        self._error = error = _injected(query)
        if not error.is_fatal:
            return Part(length, query, False, replacement=error.encode())
        error.judge(query)
        return Part(length, query, replacement=error.encode(), then="close")


def _injected(query: _Query) -> ServerError:
    assert query.injected_error
    error = (OF_LOGINS if query.operation == CONNECT else OF_STATEMENTS)[query.injected_error]
    return error._replace(message=error.message.format(verb=query.operation.split()[0]))
