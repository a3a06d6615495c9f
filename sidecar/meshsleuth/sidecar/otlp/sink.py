"""A stand-in for an OTLP collector, for a service whose SDK has none to send to.

It accepts every export, over HTTP/1.1 or gRPC, and keeps nothing: `exports` has read each one
on its way here through the proxy.
"""

import asyncio
import socket
from contextlib import suppress
from typing import cast

import httptools
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError

from meshsleuth.common.addresses import Address

_HTTP2_PREFACE = b"PRI"
_EMPTY_GRPC_MESSAGE = bytes(5)


async def start_sink(listener: socket.socket) -> tuple[asyncio.Server, Address]:
    server = await asyncio.get_running_loop().create_server(_Sink, sock=listener)
    return server, Address(*server.sockets[0].getsockname())


class _Sink(asyncio.Protocol):
    _protocol: "_Http1 | _Grpc | None" = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._protocol = self._protocol or (
            _Grpc() if data.startswith(_HTTP2_PREFACE) else _Http1()
        )
        with suppress(httptools.HttpParserError, httptools.HttpParserUpgrade, ProtocolError):
            self._transport.write(self._protocol.answer(data))
            return
        self._transport.close()


class _Http1:
    def __init__(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._answers = b""
        self._is_json = False

    def answer(self, data: bytes) -> bytes:
        self._answers = b""
        self._parser.feed_data(data)
        return self._answers

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self._is_json = b"json" in value

    def on_message_complete(self) -> None:
        kind, body = (b"json", b"{}") if self._is_json else (b"x-protobuf", b"")
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/%b\r\nContent-Length: %d\r\n\r\n"
        self._answers += head % (kind, len(body)) + body


class _Grpc:
    def __init__(self) -> None:
        self._connection = H2Connection(H2Configuration(client_side=False))
        self._connection.initiate_connection()

    def answer(self, data: bytes) -> bytes:
        connection = self._connection
        for event in connection.receive_data(data):
            if isinstance(event, events.DataReceived):
                connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, events.StreamEnded):
                headers = [(":status", "200"), ("content-type", "application/grpc")]
                connection.send_headers(event.stream_id, headers)
                connection.send_data(event.stream_id, _EMPTY_GRPC_MESSAGE)
                connection.send_headers(event.stream_id, [("grpc-status", "0")], end_stream=True)
        return connection.data_to_send()
