"""MongoDB's wire protocol. A reply names the request that it answers."""

import re
import struct
from collections.abc import Collection
from typing import NamedTuple, cast

from meshsleuth.contracts.protocols.base import (
    CONNECT,
    OTHER,
    Decoder,
    Rejection,
    SpanAttributes,
    UndecodableError,
)
from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.mongodb import bson
from meshsleuth.contracts.protocols.mongodb.bson import Element
from meshsleuth.contracts.protocols.parts import ErrorName, Exchange, Part
from meshsleuth.contracts.protocols.sql.statements import span_attributes
from meshsleuth.contracts.records import Call

_HEADER = struct.Struct("<iiii")
_REPLY, _QUERY, _MESSAGE = 1, 2004, 2013
_MORE_TO_COME = 2
_OPENING = re.compile(rb".[\0-\x0f]\0\0....\0\0\0\0[\xd4\xdd]\x07\0\0", re.DOTALL)
_USUAL_OPENING = _HEADER.pack(300, 1, 0, _QUERY)
_MAX_READ_BYTES = 32 * 1024
_ON_A_COLLECTION = (
    *("find", "getMore", "aggregate", "count", "distinct", "insert", "update", "delete"),
    *("findAndModify", "create", "drop", "createIndexes", "dropIndexes", "listIndexes"),
    *("killCursors", "collMod", "mapReduce"),
)
_COMMANDS = {
    name.lower(): name
    for name in (
        *_ON_A_COLLECTION,
        *("commitTransaction", "abortTransaction", "bulkWrite", "listCollections", "listDatabases"),
        *("dropDatabase", "explain", "ping", "buildInfo", "serverStatus", "endSessions", "hello"),
    )
}
_LOGINS = ("saslstart", "saslcontinue", "authenticate")
_OPERATION = re.compile(r"([A-Za-z]{1,40})(?: +([\w$.*-]{1,200}))?")
_CAUSED_BY_APPLICATIONS = frozenset(
    {
        *(11000, 11001, 121),  # A duplicate key, and a document that fails validation.
        *(26, 27, 48, 68),  # Set-up code drops what is not there, or makes what is.
        *(112, 251),  # A conflict that is meant to be tried again, and the transaction after it.
    }
)


class _ServerError(NamedTuple):
    code: int
    name: str
    message: str
    is_transient: bool = False


_ERRORS: dict[ErrorName, _ServerError] = {
    "unavailable": _ServerError(91, "ShutdownInProgress", "The server is shutting down", True),
    "timeout": _ServerError(50, "MaxTimeMSExpired", "operation exceeded time limit"),
    "read_only": _ServerError(10107, "NotWritablePrimary", "not primary", True),
    "out_of_memory": _ServerError(146, "ExceededMemoryLimit", "Exceeded memory limit"),
}


class _Command(Exchange):
    request_id = 0
    may_be_rejected = False
    session: dict[bytes, Element]
    """The fields that tie it to a transaction, or make it safe to retry."""


class Mongodb(Decoder):
    name = "mongodb"
    plural = "MongoDB commands"
    operation_hint = "a command and a collection ('find orders')"
    errors = tuple(_ERRORS)
    login_errors = ()

    _is_new = True

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self._unanswered: dict[int, _Command] = {}

    @staticmethod
    def parse_operation(text: str) -> str | None:
        if text.lower() == CONNECT:
            return CONNECT
        found = _OPERATION.fullmatch(text)
        if not (found and (command := _COMMANDS.get(found[1].lower()))):
            return None
        return f"{command} {found[2]}" if found[2] else command

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        return span_attributes("mongodb", call)

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        if from_server or not _OPENING.match(from_client + _USUAL_OPENING[len(from_client) :]):
            return False
        return True if len(from_client) >= _HEADER.size else None

    def read_request(self, data: bytes, start: int) -> Part | None:
        if not (head := _head_of(data, start)):
            return None
        length, request_id, _, opcode = _HEADER.unpack_from(head)
        body = bson.elements_of(_body_of(head, opcode))
        command = _Command(self._name(body))
        self._is_new = False
        # Drivers watch the server with hello, and a tailing cursor waits for new documents.
        command.is_background = command.operation in ("hello", "endSessions")
        command.blocks = b"maxAwaitTimeMS" in body or (b"getMore" in body and b"maxTimeMS" in body)
        command.has_reply = opcode != _MESSAGE or not head[16] & _MORE_TO_COME
        command.request_id, command.in_transaction = request_id, b"autocommit" in body
        command.in_transaction &= b"startTransaction" not in body
        command.session = {n: body[n] for n in (b"lsid", b"txnNumber", b"autocommit") if n in body}
        command.may_be_rejected = opcode == _MESSAGE and command.has_reply
        if command.has_reply:
            self._unanswered[request_id] = command
        return Part(length, command)

    def _name(self, body: dict[bytes, Element]) -> str:
        if b"$query" in body:
            body = body[b"$query"].members
        word = next(iter(body), b"").decode(errors="replace")
        name = "hello" if word.lower() == "ismaster" else _COMMANDS.get(word.lower(), word)
        if (name == "hello" and self._is_new) or name.lower() in _LOGINS:
            return CONNECT
        target = body.get(b"collection" if name == "getMore" else word.encode())
        collection = target.text if target and name in _ON_A_COLLECTION else ""
        candidates = (f"{name} {collection}", name)
        return next(filter(_OPERATION.fullmatch, candidates), OTHER)

    def read_response(self, data: bytes, start: int) -> Part | None:
        if not (head := _head_of(data, start)):
            return None
        length, reply_id, answers, opcode = _HEADER.unpack_from(head)
        if (command := self._unanswered.pop(answers, None)) is None:
            return Part(length)  # A later reply of a stream.
        if not command.injected_error:
            _judge(command, _body_of(head, opcode))
            return Part(length, command)
        body = _refusal(command, _ERRORS[command.injected_error])
        _judge(command, body)
        return Part(length, command, replacement=_message(reply_id, answers, body))

    def errors_for(self, exchange: Exchange) -> Collection[ErrorName]:
        is_exempt = exchange.operation in (CONNECT, "hello", "abortTransaction")
        return self.errors if cast(_Command, exchange).may_be_rejected and not is_exempt else ()

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        command, self.holds_back = cast(_Command, exchange), True
        substitute: dict[bytes, bson.Value] = {b"ping": 1}
        if _is_amid_transaction(command):
            # A real error aborts its transaction, so that a commit cannot keep half of it.
            substitute = {b"abortTransaction": 1, **command.session}
        return Rejection(
            _message(command.request_id, 0, bson.encode({**substitute, b"$db": "admin"}))
        )


def _head_of(data: bytes, start: int) -> bytes | None:
    """Return as much of the next message as is read, once it has come."""
    if len(data) < start + _HEADER.size:
        return None
    length, _, _, opcode = _HEADER.unpack_from(data, start)
    if length <= _HEADER.size + 4 or opcode not in (_REPLY, _QUERY, _MESSAGE):
        raise UndecodableError  # Compressed messages, above all.
    end = start + min(length, _MAX_READ_BYTES)
    return data[start:end] if end <= len(data) else None


def _body_of(head: bytes, opcode: int) -> bytes:
    if opcode == _REPLY:
        return head[36:]
    if opcode == _QUERY:
        return head[head.find(0, 20) + 9 :]
    at = 20
    while head[at : at + 1] == b"\1":  # A sequence of documents may come first.
        at += 1 + max(4, int.from_bytes(head[at + 1 : at + 5], "little"))
    return head[at + 1 :]


def _judge(command: Exchange, body: bytes) -> None:
    if b"errmsg\0" not in body:
        return
    error = reply = bson.elements_of(body)
    if b"writeErrors" in reply:
        first = reply[b"writeErrors"].members.get(b"0")
        error = first.members if first else {}
    elif b"writeConcernError" in reply:
        error = reply[b"writeConcernError"].members
    if b"errmsg" not in error:
        return
    code = error[b"code"].number if b"code" in error else 0
    command.error_code = f"{code:.0f}"
    if code not in _CAUSED_BY_APPLICATIONS:
        name = f" {error[b'codeName'].text}:" if b"codeName" in error else ""
        command.failure = f"{command.error_code}{name} {without_values(error[b'errmsg'].text)}"


def _is_amid_transaction(command: _Command) -> bool:
    return b"autocommit" in command.session and command.operation != "commitTransaction"


def _refusal(command: _Command, error: _ServerError) -> bytes:
    reply: dict[bytes, bson.Value] = {b"ok": 0.0, b"errmsg": error.message}
    reply |= {b"code": error.code, b"codeName": error.name}
    if error.is_transient and b"txnNumber" in command.session:
        is_amid = _is_amid_transaction(command)
        reply[b"errorLabels"] = ["TransientTransactionError" if is_amid else "RetryableWriteError"]
    return bson.encode(reply)


def _message(own_id: int, answers: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + 5 + len(body), own_id, answers, _MESSAGE) + bytes(5) + body
