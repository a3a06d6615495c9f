"""The byte relay: the decoder for every connection that no other decoder can read.

It takes what the client sends for a request, and the server's next bytes for the response. That
times a call to any server, but shows neither its operation nor its errors.
"""

import re

from meshsleuth.contracts.protocols.base import Decoder, SpanAttributes, TransactionState
from meshsleuth.contracts.protocols.parts import Exchange, Part
from meshsleuth.contracts.records import Call

_OPERATION = re.compile(r"tcp +(\d{1,5})", re.IGNORECASE)
_TLS_RECORD_TYPES = (b"\x15\x03", b"\x17\x03")
_MAX_GOODBYE_BYTES = 12
"""SMTP's QUIT has 6 bytes, and MySQL's has 12 on a compressed connection."""
_MAX_TLS_GOODBYE_BYTES = 64
"""Room for such a goodbye and a close_notify alert, each with a record's overhead."""


def port_operation(port: int) -> str:
    return f"tcp {port}"


class ByteRelay(Decoder):
    name = "tcp"
    plural = "byte streams"
    operation_hint = "a port ('tcp 5432')"
    is_opaque = True

    _unanswered: Exchange | None = None
    _latest: Exchange | None = None
    """Its reply may go on."""
    _server_spoke = False

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self._operation = port_operation(port)

    @property
    def transaction(self) -> TransactionState:
        return "unknown"

    @staticmethod
    def parse_operation(text: str) -> str | None:
        found = _OPERATION.fullmatch(text)
        return port_operation(int(found[1])) if found else None

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        return {"network.transport": "tcp", "server.port": int(call.operation.split()[1])}

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool:
        return False  # It is chosen only when all the others have declined.

    def start_over(self) -> None:
        """Take the client's next bytes for a new request, though the last has had no reply."""
        self._unanswered = None

    def read_request(self, data: bytes, start: int) -> Part:
        length = len(data) - start
        if self._unanswered is None:
            self._unanswered = self._latest = Exchange(self._operation)
            is_tls = data.startswith(_TLS_RECORD_TYPES, start)
            is_short = length <= (_MAX_TLS_GOODBYE_BYTES if is_tls else _MAX_GOODBYE_BYTES)
            self._latest.may_be_goodbye = self._server_spoke and is_short
        return Part(length, self._unanswered)

    def read_response(self, data: bytes, start: int) -> Part:
        self._server_spoke, self._unanswered = True, None
        return Part(len(data) - start, self._latest)
