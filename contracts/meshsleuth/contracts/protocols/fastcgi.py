"""FastCGI, as between nginx and php-fpm. Its calls are named, linked and checked as HTTP.

A request's headers travel as parameters, so they are held back until they are whole, and our ids
go among them. Web servers send one request at a time on a connection. Any that sends more is
relayed.
"""

import re
import struct
from collections.abc import Iterator
from http.client import responses

from meshsleuth.contracts.protocols.base import Decoder, Rejection, UndecodableError, opens_like
from meshsleuth.contracts.protocols.error_messages import without_quoted_values
from meshsleuth.contracts.protocols.http import Http
from meshsleuth.contracts.protocols.parts import Exchange, Header, HttpExchange, Part

_RECORD = struct.Struct("!BBHHBx")
_BEGIN, _END, _PARAMS, _STDIN, _STDOUT, _STDERR = 1, 3, 4, 5, 6, 7
_OPENING = re.compile(rb"\x01\x01..\0\x08..\0\x01|\x01\x09\0\0", re.DOTALL)
_USUAL_OPENING = b"\1\1\0\1\0\x08\0\0\0\1"
_KEEP_CONNECTION = 1
_MAX_CONTENT = 2**16 - 8
_MAX_HEAD_BYTES = _MAX_ERROR_BYTES = 2**16
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_FATAL_ERROR = re.compile(
    r"PHP (?:Fatal|Parse|Recoverable fatal) error: +.*?(?=\s*Stack trace:|;? ?PHP message:|\n|\Z)"
)


class _Request(HttpExchange):
    head: bytes | None = b""
    """Of the response, until it is whole."""
    errors = b""

    def __init__(self, begin: bytes, parameters: list[Header]) -> None:
        self._begin, self._parameters = begin, parameters
        given = dict(parameters)
        script = given.get(b"SCRIPT_NAME", b"/") + given.get(b"PATH_INFO", b"")
        headers = [
            (name.removeprefix(b"HTTP_").lower().replace(b"_", b"-"), value)
            for name, value in parameters
            if name.startswith((b"HTTP_", b"CONTENT_"))
        ]
        method, target = given.get(b"REQUEST_METHOD", b"GET"), given.get(b"REQUEST_URI") or script
        super().__init__(method.decode("latin-1"), target.decode("latin-1"), headers)
        self.number = int.from_bytes(begin[2:4])
        self.keeps_connection = bool(begin[10] & _KEEP_CONNECTION)

    def head_with(self, added: Header | None, removed: bytes) -> bytes:
        gone = {_parameter_name(removed), _parameter_name(added[0]) if added else None}
        parameters = [pair for pair in self._parameters if pair[0] not in gone]
        if added:
            parameters.append((_parameter_name(added[0]), added[1]))
        # php-fpm reads each record by itself, so no parameter may straddle two.
        contents = [b""]
        for name, value in parameters:
            pair = _encode_length(len(name)) + _encode_length(len(value)) + name + value
            if len(contents[-1]) + len(pair) > _MAX_CONTENT:
                contents.append(b"")
            contents[-1] += pair
        records = (_records(_PARAMS, self.number, content) for content in contents)
        return self._begin + b"".join(records) + _RECORD.pack(1, _PARAMS, self.number, 0, 0)

    def read_output(self, piece: bytes) -> None:
        if self.head is not None:
            self.head += piece
            if not (found := _END_OF_HEAD.search(self.head)):
                if len(self.head) > _MAX_HEAD_BYTES:
                    raise UndecodableError
                return
            head, piece, self.head = self.head[: found.start()], self.head[found.end() :], None
            lines = (line.partition(b":") for line in head.splitlines())
            self.response_headers = [(name.lower(), value.strip()) for name, _, value in lines]
            fields = dict(self.response_headers)
            code = fields.get(b"status", b"302" if b"location" in fields else b"200")[:3]
            self.status = int(code) if code.isdigit() else 502
            if self.on_response_head:
                self.on_response_head(self)
        self.response_bytes += len(piece)
        self.last_byte = piece[-1:] or self.last_byte
        if self.take_response_body:
            self.take_response_body(piece)

    def end(self, protocol_status: bytes) -> None:
        # A fatal error in the middle of a page leaves the status at 200.
        if fatal := _FATAL_ERROR.search(self.errors.decode(errors="replace")):
            self.failure = without_quoted_values(" ".join(fatal[0].split()))
        elif self.status is None:
            is_overloaded = protocol_status == b"\2"
            self.failure = (
                "the server is overloaded" if is_overloaded else "it ended with no response"
            )


class FastCgi(Decoder):
    name = "fastcgi"
    plural = "FastCGI requests"
    operation_hint = Http.operation_hint
    errors = Http.errors
    carries_headers = True
    holds_back = True

    _request: _Request | None = None
    _content_left = _padding = 0
    """Of the server's current record, which is read as it comes."""
    _stream = _STDOUT

    parse_operation = staticmethod(Http.parse_operation)
    span_attributes = staticmethod(Http.span_attributes)

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        return False if from_server else opens_like(from_client, _OPENING, _USUAL_OPENING)

    def read_request(self, data: bytes, start: int) -> Part | None:
        if len(data) < start + _RECORD.size:
            return None
        kind, length, end = _record_at(data, start)
        if kind == _BEGIN:
            if length != 8 or (self._request and not self._request.injected_error):
                raise UndecodableError
            return self._read_head(data, start, end)
        if kind != _STDIN or not (request := self._request):
            return Part(end - start)
        if request.take_request_body:
            if end > len(data):
                return None
            request.take_request_body(data[start + _RECORD.size :][:length])
        request.request_bytes += length
        return Part(end - start, request, not length)

    def _read_head(self, data: bytes, start: int, at: int) -> Part | None:
        begin, contents = data[start:at], list[bytes]()
        while len(data) >= at + _RECORD.size:
            kind, length, end = _record_at(data, at)
            if kind != _PARAMS:
                raise UndecodableError
            if end > len(data):
                break
            if not length:
                self._request = _Request(begin, list(_parameters_in(b"".join(contents))))
                return Part(end - start, self._request, False)
            contents.append(data[at + _RECORD.size : at + _RECORD.size + length])
            at = end
        return None

    def read_response(self, data: bytes, start: int) -> Part | None:
        request, at = self._request, start
        if not self._content_left:
            if len(data) < start + _RECORD.size:
                return None
            self._stream, length, end = _record_at(data, start)
            if self._stream == _END and request:
                if end > len(data):
                    return None
                self._request = None
                request.end(data[start + 12 : start + 13])
                return Part(end - start, request)
            if self._stream not in (_STDOUT, _STDERR) or not (request and length):
                return Part(end - start, request, False)
            at += _RECORD.size
            self._content_left, self._padding = length, end - at - length
        piece = data[at : at + self._content_left]
        self._content_left -= len(piece)
        if request and self._stream == _STDOUT:
            request.read_output(piece)
        elif request:
            request.errors = (request.errors + piece)[-_MAX_ERROR_BYTES:]
        end = at + len(piece) + (0 if self._content_left else self._padding)
        return Part(end - start, request, False)

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        """There is no session to keep in step, so the server never hears of the request."""
        assert isinstance(exchange, _Request)
        exchange.status, number = exchange.injected_status, exchange.number
        head = f"Status: {exchange.status} {responses.get(exchange.status, 'Fault')}\r\n"
        output = _records(_STDOUT, number, f"{head}Content-Type: text/plain\r\n\r\n".encode())
        ending = _RECORD.pack(1, _STDOUT, number, 0, 0) + _records(_END, number, bytes(8))
        return Rejection(b"", not exchange.keeps_connection, reply=output + ending)


def _record_at(data: bytes, at: int) -> tuple[int, int, int]:
    """Return its type, the length of its content, and where it ends."""
    version, kind, _, length, padding = _RECORD.unpack_from(data, at)
    if version != 1:
        raise UndecodableError
    return kind, length, at + _RECORD.size + length + padding


def _records(kind: int, number: int, content: bytes) -> bytes:
    pieces = (content[at : at + _MAX_CONTENT] for at in range(0, len(content), _MAX_CONTENT))
    return b"".join(
        _RECORD.pack(1, kind, number, len(piece), -len(piece) % 8) + piece + bytes(-len(piece) % 8)
        for piece in pieces
    )


def _parameters_in(content: bytes) -> Iterator[Header]:
    at = 0
    while at < len(content):
        lengths = []
        for _ in range(2):
            size = 4 if content[at : at + 1] >= b"\x80" else 1
            lengths.append(int.from_bytes(content[at : at + size]) & 0x7FFFFFFF)
            at += size
        value_at, end = at + lengths[0], at + sum(lengths)
        if end > len(content):
            raise UndecodableError
        yield content[at:value_at], content[value_at:end]
        at = end


def _encode_length(length: int) -> bytes:
    return bytes([length]) if length < 0x80 else (length | 1 << 31).to_bytes(4)


def _parameter_name(header: bytes) -> bytes:
    return b"HTTP_" + header.upper().replace(b"-", b"_")
