"""The byte relay: the decoder for every connection that no other decoder can read.

It takes what the client sends for a request, and the server's next bytes for the response. That
times a call to any database or broker, but shows neither its operation nor its errors.
"""

import re

from meshsleuth.contracts.protocols.base import Decoder, RequestPart, ResponsePart
from meshsleuth.contracts.protocols.transaction_sniffer import TransactionSniffer
from meshsleuth.contracts.records import Call

_OPERATION = re.compile(r"tcp +(\d{1,5})", re.IGNORECASE)
_TLS_RECORD_TYPES = (b"\x15\x03", b"\x17\x03")
_MAX_GOODBYE_BYTES = 8
"""PostgreSQL's Terminate and MySQL's COM_QUIT have 5 bytes, and SMTP's QUIT has 6."""
_MAX_TLS_GOODBYE_BYTES = 64
"""Room for such a goodbye and a close_notify alert, each with a record's overhead."""


class ByteRelay(Decoder):
    name = "tcp"
    plural = "byte streams"
    operation_hint = "a port ('tcp 5432')"
    is_opaque = True

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self.operation = f"tcp {port}"
        self._sniffer = TransactionSniffer()
        self._server_spoke = False

    @staticmethod
    def parse_operation(text: str) -> str | None:
        found = _OPERATION.fullmatch(text)
        return f"tcp {found[1]}" if found else None

    @staticmethod
    def span_attributes(call: Call) -> dict[str, str | int | None]:
        return {"network.transport": "tcp", "server.port": int(call.operation.split()[1])}

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool:
        return False  # It is chosen only when all the others have declined.

    def read_request(self, data: bytes, start: int) -> RequestPart:
        packet = data[start:]
        self._sniffer.client_sent(packet)
        self.transaction = self._sniffer.transaction
        is_tls = packet.startswith(_TLS_RECORD_TYPES)
        is_short = len(packet) <= (_MAX_TLS_GOODBYE_BYTES if is_tls else _MAX_GOODBYE_BYTES)
        return RequestPart(len(packet), self.operation, True, self._server_spoke and is_short)

    def read_response(self, data: bytes, start: int) -> ResponsePart:
        self._server_spoke = True
        self._sniffer.server_sent(data[start:])
        self.transaction = self._sniffer.transaction
        return ResponsePart(len(data) - start)
