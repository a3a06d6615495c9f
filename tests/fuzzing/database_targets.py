"""Fuzz targets for the decoders of databases and FastCGI, and for what is read inside HTTP.

An input is a conversation. Its turns alternate, and the client has the first.
"""

import struct
from contextlib import suppress
from functools import partial

from meshsleuth.contracts.protocols.base import UndecodableError
from meshsleuth.contracts.protocols.envelopes import graphql, grpc_web, json_rpc, soap
from meshsleuth.contracts.protocols.envelopes.base import objects_in
from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.fastcgi import FastCgi
from meshsleuth.contracts.protocols.redis.decoder import Redis
from meshsleuth.contracts.protocols.sql import statements
from meshsleuth.contracts.protocols.sql.mysql import Mysql
from meshsleuth.contracts.protocols.sql.mysql_packets import packet
from meshsleuth.contracts.protocols.sql.postgres import Postgres
from meshsleuth.contracts.protocols.sql.postgres_errors import message
from meshsleuth.sidecar.protocols.decoded.part_reader import PartReader
from meshsleuth.sidecar.protocols.proxy_header import proxy_header_length

PACKET, TURN = b"|", b"||"


def follow(protocol, data):
    """A decoder changes no byte, and raises only its own error, with or without a fault."""
    turns = data.split(TURN)
    protocol.recognizes(turns[0], b"")
    protocol.recognizes(b"", data)
    for rejects in (False, True):
        decoder, bugs = protocol(1), []
        reads = (decoder.read_request, decoder.read_response)
        readers = [PartReader(decoder, partial(_noting_bugs, read, bugs)) for read in reads]
        sent, passed = [b"", b""], [b"", b""]
        for number, turn in enumerate(turns):
            side = number % 2
            for piece in turn.split(PACKET):
                sent[side] += piece
                for chunk in readers[side].feed(piece, rejects):
                    passed[side] += chunk.data
                    if rejects and not side and chunk.part:
                        _reject(decoder, chunk)
            if any(reader.has_stopped for reader in readers):
                break
        assert not bugs, bugs[0]
        assert (
            rejects
            or [a + b.take_held_back() for a, b in zip(passed, readers, strict=True)] == sent
        )


def _noting_bugs(read, bugs, data, start):
    try:
        return read(data, start)
    except UndecodableError:
        raise
    except Exception as error:
        bugs.append(repr(error))
        raise


def _reject(decoder, chunk):
    exchange = chunk.part.exchange
    if exchange and not exchange.has_begun and not exchange.is_tentative:
        exchange.has_begun = True
        if errors := list(decoder.errors_for(exchange)) if len(chunk.data) % 2 else None:
            exchange.injected_error = errors[len(chunk.data) % len(errors)]
            with suppress(UndecodableError):
                decoder.reject(exchange, chunk.data)


def texts(data):
    for dialect in (statements.postgres_dialect, statements.mysql_dialect):
        statements.read_statement(data, dialect(backslashes=len(data) % 2), folds_case=True)
    without_values(text := data.decode(errors="replace"))
    assert (proxy_header_length(data) or 0) <= len(data)
    graphql.in_document(text, None, "/graphql")
    graphql.in_query_string(text)
    for request in objects_in(data):
        json_rpc.in_json(request)
        graphql.in_json(request, "/")
    for judge in (graphql.judge, json_rpc.judge, soap.judge):
        judge(data)
    for kind in ("application/grpc-web", "application/grpc-web-text"):
        grpc_web.status_in(data, kind)


_READY = message(b"Z", b"I")
_POSTGRES_LOGIN = (b"\0\0\0\x08\x04\xd2\x16\x2f", b"N", b"\0\0\0\x09\0\3\0\0\0")
_POSTGRES_LOGIN += (message(b"R", bytes(4)) + _READY,)
_EXTENDED = message(b"P", b"a\0select 1\0\0\0") + message(b"B", b"\0a\0" + bytes(6))
_EXTENDED += message(b"E", bytes(5)) + message(b"S", b"")
_POSTGRES = (
    (message(b"Q", b"select a\0"), message(b"E", b"SERROR\0C42703\0Mno\0\0") + _READY),
    (_EXTENDED, message(b"1", b"") + message(b"D", b"ab") + message(b"C", b"x\0") + _READY),
    (message(b"Q", b"copy t\0"), message(b"G", bytes(3)), message(b"c", b""), _READY),
)
_OK, _EOF = b"\0\0\0\2\0\0\0", b"\xfe\0\0\2\0"
_GREETING = b"\n8.0\0" + bytes(13) + b"\0\x0a\0\2\0\0\x08" + bytes(12)
_MYSQL_LOGIN = (b"", packet(0, _GREETING), packet(1, b"\0\2\0\0" + bytes(30)), packet(2, _OK))
_MYSQL = (
    (packet(0, b"\3select 1"), b"".join(map(packet, range(5), (b"\1", b"c", _EOF, b"r", _EOF)))),
    (packet(0, b"\3select a"), packet(1, b"\xff\x1e\x04#42S22no 'a'")),
    (
        *(
            packet(0, b"\x16do ?"),
            packet(1, b"\0\1\0\0\0\0\0\1\0") + packet(2, b"p") + packet(3, _EOF),
        ),
        *(packet(0, b"\x17\1\0\0\0\0\1\0\0\0\0\1\1\0\7"), packet(1, _OK)) * 2,
    ),
)
_REDIS = (
    b"*2\r\n$3\r\nGET\r\n$1\r\na\r\nPING\r\n||%1\r\n+a\r\n$1\r\nb\r\n-ERR 'x'\r\n",
    b"*2\r\n$9\r\nSUBSCRIBE\r\n$1\r\na\r\n||*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n",
    b"MULTI\r\nLPUSH a b\r\nEXEC\r\nBRPOP a 0\r\n||"
    b"+OK\r\n+Q\r\n*1\r\n:1\r\n*2\r\n$1\r\na\r\n$1\r\nb\r\n",
)


def _record(kind, content):
    return struct.pack("!BBHHBx", 1, kind, 1, len(content), 0) + content


_FASTCGI = _record(1, b"\0\1" + bytes(6)) + _record(4, b"\6\1HTTP_Ab") + _record(4, b"")
_FASTCGI += _record(5, b"") + TURN + _record(6, b"Status: 500\r\n\r\na")
_FASTCGI += _record(7, b"PHP Fatal error:  x") + _record(3, bytes(8))
_TEXTS = (
    b"with a as (select 'b', $$c$$ from d) insert into e values (1) -- f",
    b'[{"query": "query A($b: C) { d }", "jsonrpc": 2, "method": "a"}]',
    b'{"errors": [{"message": "a", "extensions": {"code": "b"}}], "error": {"code": -32603}}',
    b"<s:Body><s:Fault><faultcode>s:Server</faultcode><faultstring>a</faultstring>",
    b"\x80\0\0\0\x10grpc-status:13\r\n",
    b"PROXY TCP4 a\r\n",
)

TARGETS = {
    "postgres": (
        partial(follow, Postgres),
        [TURN.join(_POSTGRES_LOGIN + one) for one in _POSTGRES],
    ),
    "mysql": (partial(follow, Mysql), [TURN.join(_MYSQL_LOGIN + one) for one in _MYSQL]),
    "redis": (partial(follow, Redis), _REDIS),
    "fastcgi": (partial(follow, FastCgi), [_FASTCGI]),
    "texts": (texts, _TEXTS),
}
