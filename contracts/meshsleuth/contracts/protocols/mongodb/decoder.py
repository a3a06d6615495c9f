"""MongoDB's wire protocol. A reply names the request that it answers."""

import re
import struct
from collections.abc import Collection
from typing import ClassVar, cast

from meshsleuth.common.redaction import is_identifier
from meshsleuth.contracts.protocols.base import (
    CONNECT,
    OTHER,
    Decoder,
    Rejection,
    SpanAttributes,
    UndecodableError,
    opens_like,
)
from meshsleuth.contracts.protocols.mongodb import bson
from meshsleuth.contracts.protocols.mongodb.bson import Element
from meshsleuth.contracts.protocols.mongodb.errors import ERRORS, judge
from meshsleuth.contracts.protocols.parts import ErrorName, Exchange, Part
from meshsleuth.contracts.protocols.sql.statements import span_attributes
from meshsleuth.contracts.records import Call

_HEADER = struct.Struct("<iiii")
_REPLY, _QUERY, _MESSAGE = 1, 2004, 2013
_MORE_TO_COME = 2
_OPENING = re.compile(rb"([\x15-\xff]\0|.[\1-\x0f])\0\0....\0{4}[\xd4\xdd]\x07\0\0", re.DOTALL)
"""Its length must exceed a header's, or Cassandra's nine first bytes would wait for more."""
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
_OPERATION = re.compile(r"([A-Za-z]{1,40})(?: +([\w$.*{}-]{1,200}))?")
_WRITES = frozenset(
    {
        *("insert", "update", "delete", "findAndModify", "bulkWrite", "commitTransaction"),
        *("create", "drop", "createIndexes", "dropIndexes", "collMod", "dropDatabase"),
    }
)
_SESSION_FIELDS = (
    *(b"lsid", b"txnNumber", b"autocommit"),
    *(b"apiVersion", b"apiStrict", b"apiDeprecationErrors"),  # A transaction must keep to these.
)
_MAX_TAILING_CURSORS = 1000
_EMPTY_BATCH = b"\4nextBatch\0\5\0\0\0\0"
"""Only a tailing cursor stays open after one. It shows those that were opened before we came."""


class _Command(Exchange):
    request_id = 0
    may_be_rejected = starts_tailing = False
    session: dict[bytes, Element]
    """The fields that tie it to a transaction, or make it safe to retry."""


class Mongodb(Decoder):
    name = "mongodb"
    plural = "MongoDB commands"
    operation_hint = "a command and a collection ('find orders')"
    errors = tuple(ERRORS)
    login_errors = ()

    _tailing_cursors: ClassVar[dict[bytes, None]] = {}
    """Their `getMore` waits for new documents, on whichever connection of the pool it is sent."""
    _is_new = True
    _last_session: dict[bytes, Element] | None = None
    _topology_version: Element | None = None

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
        return False if from_server else opens_like(from_client, _OPENING, _USUAL_OPENING)

    def read_request(self, data: bytes, start: int) -> Part | None:
        if not (head := _head_of(data, start)):
            return None
        length, request_id, _, opcode = _HEADER.unpack_from(head)
        document = _body_of(head, opcode)
        body = bson.elements_of(document)
        command = _Command(self._name(body))
        # A login takes several commands, and the first on the connection stands for them all.
        command.is_tentative = command.operation == CONNECT and not self._is_new
        command.is_background = command.operation in ("hello", "endSessions")
        command.blocks, command.starts_tailing = self._blocks(body), _starts_tailing(body)
        command.has_reply = opcode != _MESSAGE or not head[16] & _MORE_TO_COME
        command.session = {name: body[name] for name in _SESSION_FIELDS if name in body}
        if b"txnNumber" in body:
            command.idempotency_key = b"".join(one.value for one in command.session.values())
        # A transaction belongs to a session, and sessions share the connections of a pool.
        command.in_transaction = b"autocommit" in body and command.session == self._last_session
        self._is_new, self._last_session, command.request_id = False, command.session, request_id
        # What is unread of a long command may name a transaction, which its error would abort.
        is_whole = 0 < int.from_bytes(document[:4], "little") <= len(document)
        command.may_be_rejected = opcode == _MESSAGE and command.has_reply and is_whole
        if command.has_reply:
            self._unanswered[request_id] = command
        return Part(length, command)

    def _blocks(self, body: dict[bytes, Element]) -> bool:
        if cursor := body.get(b"getMore"):
            return b"maxTimeMS" in body or cursor.value in self._tailing_cursors
        return b"maxAwaitTimeMS" in body  # Drivers watch the server with such a hello.

    def _name(self, body: dict[bytes, Element]) -> str:
        if b"$query" in body:
            body = body[b"$query"].members
        word = next(iter(body), b"").decode(errors="replace")
        name = "hello" if word.lower() == "ismaster" else _COMMANDS.get(word.lower(), word)
        if (name == "hello" and self._is_new) or name.lower() in _LOGINS:
            return CONNECT
        target = body.get(b"collection" if name == "getMore" else word.encode())
        collection = target.text if target and name in _ON_A_COLLECTION else ""
        collection = ".".join("{id}" if is_identifier(s) else s for s in collection.split("."))
        candidates = (f"{name} {collection}", name)
        return next(filter(_OPERATION.fullmatch, candidates), OTHER)

    def read_response(self, data: bytes, start: int) -> Part | None:
        if not (head := _head_of(data, start)):
            return None
        length, reply_id, answers, opcode = _HEADER.unpack_from(head)
        if (command := self._unanswered.pop(answers, None)) is None:
            return Part(length)  # A later reply of a stream.
        if command.injected_error:
            body = self._refusal(command, command.injected_error)
            judge(command, bson.elements_of(body))
            return Part(length, command, replacement=_message(reply_id, answers, body))
        body = _body_of(head, opcode)
        if b"errmsg\0" in body:
            judge(command, bson.elements_of(body))
        if command.operation == CONNECT and not command.is_tentative:
            self._topology_version = bson.elements_of(body).get(b"topologyVersion")
        elif command.starts_tailing or (not command.blocks and _EMPTY_BATCH in body[:64]):
            self._note_tailing(bson.elements_of(body))
        return Part(length, command)

    def _note_tailing(self, reply: dict[bytes, Element]) -> None:
        if b"cursor" in reply and (cursor := reply[b"cursor"].members.get(b"id")) and cursor.number:
            self._tailing_cursors[cursor.value] = None
            if len(self._tailing_cursors) > _MAX_TAILING_CURSORS:
                del self._tailing_cursors[next(iter(self._tailing_cursors))]

    def _refusal(self, command: _Command, injected: ErrorName) -> bytes:
        error = ERRORS[injected]
        reply: dict[bytes, bson.Value] = {b"ok": 0.0, b"errmsg": error.message}
        reply |= {b"code": error.code, b"codeName": error.name}
        if error.is_transient and self._topology_version:
            # Without it a driver waits up to 10 s for news of a change that has not happened.
            reply[b"topologyVersion"] = self._topology_version
        if error.is_transient and b"txnNumber" in command.session:
            is_amid = _is_amid_transaction(command)
            label = "TransientTransactionError" if is_amid else "RetryableWriteError"
            reply[b"errorLabels"] = [label]
        return bson.encode(reply)

    def errors_for(self, exchange: Exchange) -> Collection[ErrorName]:
        name = exchange.operation.partition(" ")[0]
        is_exempt = name in (CONNECT, "hello", "abortTransaction")
        if is_exempt or not cast(_Command, exchange).may_be_rejected:
            return ()
        return [error for error in self.errors if error != "read_only" or name in _WRITES]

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


def _starts_tailing(body: dict[bytes, Element]) -> bool:
    if pipeline := body.get(b"pipeline"):
        return b"\3$changeStream\0" in pipeline.value[:32]
    return b"awaitData" in body and bool(body[b"awaitData"].number)


def _is_amid_transaction(command: _Command) -> bool:
    return b"autocommit" in command.session and command.operation != "commitTransaction"


def _message(own_id: int, answers: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + 5 + len(body), own_id, answers, _MESSAGE) + bytes(5) + body
