"""What every protocol declares, and the interface of a decoder.

A decoder is sans-IO: it is shown a connection's bytes, and says what they mean. It never sends,
changes or keeps them. The sidecar's `DecoderLayer` does the forwarding, so a decoder with a bug
can cost a record but not a byte.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

from meshsleuth.contracts.records import Call

type Capability = Literal["error_replies", "bodies"]
"""What some faults need: that an error can be made up, or that a response has a body to change."""
type TransactionState = Literal["open", "none", "unknown"]


class WireProtocol(ABC):
    name: ClassVar[str]
    """What its calls record as their `protocol`."""
    plural: ClassVar[str]
    """Its calls in a sentence, such as "gRPC calls"."""
    operation_hint: ClassVar[str]
    """Such as "a port ('tcp 5432')", for the message that refuses a misspelt operation."""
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
    def span_attributes(call: Call) -> dict[str, str | int | None]:
        """Describe a call in OpenTelemetry's semantic conventions, for an exported span."""
        return {}


class RequestPart(NamedTuple):
    """The client's next bytes."""

    length: int
    """At least 1. It may reach beyond the bytes at hand, and the rest then passes unread."""
    operation: str | None = None
    """If set, a call starts here, and takes the next response that is not yet taken.

    It is stored, so it must hold no key or other value. Leave it out of a request's later parts,
    and of a message that gets no response.
    """
    is_last: bool = True
    """Whether the request ends with this part."""
    may_be_goodbye: bool = False
    """The server may answer it by closing. No call is recorded then."""


class ResponsePart(NamedTuple):
    """The server's next bytes. Responses come in the order of their requests."""

    length: int
    is_last: bool = True
    """Whether the response ends with this part. False also suits what answers no request."""
    error_code: str | None = None
    failure: str | None = None
    """Why the call failed. Without a text here it passes, as a cache miss with a code should."""


class UndecodableError(Exception):
    """These bytes are not what the decoder expects.

    The connection is relayed unread from here, and its unanswered calls are not recorded.
    """


class Decoder(WireProtocol):
    """Reads one connection. Each method gets the bytes at hand, and where the unread ones start."""

    transaction: TransactionState = "unknown"
    """A sidecar that stops closes no connection while a database transaction is open on it."""

    def __init__(self, port: int) -> None:
        self.port = port

    @staticmethod
    @abstractmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        """Say whether a connection that opens so speaks this protocol. Either side may be empty.

        None means too soon to tell. The client's first bytes then wait for more, up to 250 ms.
        """

    @abstractmethod
    def read_request(self, data: bytes, start: int) -> RequestPart | None:
        """Return None to be asked again when more bytes have come, up to 64 KiB."""

    @abstractmethod
    def read_response(self, data: bytes, start: int) -> ResponsePart | None:
        """Return None to be asked again when more bytes have come, up to 64 KiB."""

    def error_reply(self) -> bytes:
        """Return the server's own error for the request that has just started.

        It is needed with the capability "error_replies". The server never sees that request, and
        `read_response` is shown this reply in the place of the server's.
        """
        raise NotImplementedError
