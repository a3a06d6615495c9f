"""What every protocol declares, and the interface of a decoder.

A decoder is sans-IO: it is shown a connection's bytes, and says what they mean. The sidecar's
`DecoderLayer` does the forwarding, so a decoder with a bug can cost a record but not a byte.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar, Final, Literal, NamedTuple

from meshsleuth.contracts.protocols.parts import ErrorName, Exchange, Part
from meshsleuth.contracts.records import Call

CONNECT: Final = "connect"
"""The operation of a handshake, with its login."""
OTHER: Final = "{other}"
MAX_UNDECIDED_BYTES: Final = 256 * 1024
"""How much a decoder may need to see before it names the next part."""

type Capability = Literal["bodies"]
"""What some faults need: that a response has a body to change."""
type TransactionState = Literal["open", "none", "unknown"]
type SpanAttributes = dict[str, str | int | None]


class WireProtocol(ABC):
    name: ClassVar[str]
    """What its calls record as their `protocol`."""
    plural: ClassVar[str]
    """Its calls in a sentence, such as "gRPC calls"."""
    operation_hint: ClassVar[str]
    """Such as "a port ('tcp 5432')", for the message that refuses a misspelt operation."""
    errors: ClassVar[Collection[ErrorName]] = ()
    """Those with which `abort` can answer."""
    login_errors: ClassVar[Collection[ErrorName]] = ("unavailable", "too_many_connections")
    """Of those, the ones that can answer `connect`."""
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    carries_headers: ClassVar[bool] = False
    """Whether a request can carry our ids to the callee's sidecar."""
    is_opaque: ClassVar[bool] = False
    """Whether the bytes cannot be read, so that what looks like a request may need no reply."""

    @staticmethod
    @abstractmethod
    def parse_operation(text: str) -> str | None:
        """Return what a user typed as sidecars spell it, or None if it is not of this protocol.

        All protocols are asked in turn, so accept only a closed set of words, or a distinct shape.
        """

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        """Describe a call in OpenTelemetry's semantic conventions, for an exported span."""
        return {}


class UndecodableError(Exception):
    """These bytes are not what the decoder expects.

    The connection is relayed unread from here, and its unanswered calls are not recorded.
    """


class Rejection(NamedTuple):
    substitute: bytes
    """What the server gets in the place of the whole request."""
    ends_session: bool = False
    """Then nothing that the client sends later may reach the server."""
    reply: bytes | None = None
    """In a protocol with one request at a time and no session, the client can get this at once."""


class Decoder(WireProtocol):
    """Reads one connection. Each method gets the bytes at hand, and where the unread ones start."""

    holds_back = False
    """While this is set, bytes wait until they are in a part, so that a part can be replaced."""
    declines_tls = False
    """The sidecar sets this if the client is to be told that the server has no TLS."""

    def __init__(self, port: int) -> None:
        self.port = port

    @property
    def transaction(self) -> TransactionState:
        """A sidecar that stops closes no connection while a transaction is open on it."""
        return "none"

    @staticmethod
    @abstractmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        """Say whether a connection that opens so speaks this protocol. Either side may be empty.

        None means too soon to tell. The first bytes then wait for more, up to 250 ms.
        """

    @abstractmethod
    def read_request(self, data: bytes, start: int) -> Part | None:
        """Return None to be asked again when more bytes have come, up to `MAX_UNDECIDED_BYTES`."""

    @abstractmethod
    def read_response(self, data: bytes, start: int) -> Part | None:
        """Return None to be asked again when more bytes have come, up to `MAX_UNDECIDED_BYTES`."""

    def errors_for(self, exchange: Exchange) -> Collection[ErrorName]:
        """Return those of `errors` that a real server could give to this request."""
        return errors_of(type(self), exchange.operation)

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        """Make the request that has just begun fail with `exchange.injected_error`.

        `request` is as much of its first part as has come. The server gets a substitute, which
        leaves its session as the real error would. `read_response` then gives the substitute's
        answer a `replacement`, so the error takes the right place among the other responses.
        """
        raise NotImplementedError


def errors_of(protocol: type[WireProtocol], operation: str | None) -> list[ErrorName]:
    """Return those that can answer this operation. None, or a port, stands for any operation."""
    if operation is None or operation.startswith("tcp "):
        return list(protocol.errors)
    if operation == CONNECT:
        return [error for error in protocol.errors if error in protocol.login_errors]
    if is_work(operation):
        return []
    return [error for error in protocol.errors if error != "too_many_connections"]


def is_work(operation: str) -> bool:
    """Say whether it is a consumer's handling of a message."""
    return operation.startswith(("process ", "task "))


def opens_with(data: bytes, *openings: bytes) -> bool | None:
    """Answer for `recognizes` in a protocol whose first bytes are fixed."""
    if data.startswith(openings):
        return True
    return None if any(opening.startswith(data) for opening in openings) else False


def opens_like(data: bytes, pattern: re.Pattern[bytes], example: bytes) -> bool | None:
    """The same for first bytes that vary. The `example` stands in for those that have not come."""
    if not pattern.match(data + example[len(data) :]):
        return False
    return True if len(data) >= len(example) else None
