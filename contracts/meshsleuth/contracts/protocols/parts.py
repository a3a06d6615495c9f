"""What a decoder reports: the parts of a byte stream, whose they are, and what they mean."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import msgspec

type ErrorName = Literal[
    "unavailable", "deadlock", "timeout", "read_only", "too_many_connections", "out_of_memory"
]
type Header = tuple[bytes, bytes]


class Exchange:
    """A request and its response. Its call begins with the first part that names it.

    The decoder fills it in as it learns more. All its texts are stored, so they must hold no key,
    literal or other value.
    """

    statement: str | None = None
    traceparent: bytes | None = None
    """If the request carries one, as in a comment of its statement."""
    error_code: str | None = None
    failure: str | None = None
    """Why the call failed. Without a text here it passes, as a duplicate key with a code should."""
    has_reply = True
    """If not, the call ends with its request."""
    blocks = False
    """It waits on purpose, so it is neither slow nor late."""
    polls = False
    """It asks for a message, and does not wait for one."""
    awaits_client = False
    """For now the server owes nothing, as when it has asked for a password."""
    is_background = False
    """A client library sends it for its own ends, and no request causes it."""
    is_tentative = False
    """It is recorded only if it fails, and no fault hits it. Preparing a statement is such."""
    may_be_goodbye = False
    """The server may answer it by closing. No call is recorded then."""
    stands_for_connect = False
    """It is the first in a protocol with no handshake, so a fault on `connect` hits it."""
    in_transaction = False
    """It goes on with a database transaction, so it has the same cause as the call before it."""
    idempotency_key: bytes | None = None
    """What lets the server know it again, and not do it twice. Only a hash of it is stored."""
    injected_error: ErrorName | None = None
    has_begun = False
    reply_bytes = 0
    """The length of its response's parts, with their framing. The sidecar sets these three."""

    def __init__(self, operation: str) -> None:
        self.operation = operation


class HttpExchange(Exchange):
    """An HTTP request in another framing. The sidecar names, links and checks it as HTTP."""

    status: int | None = None
    response_headers: Sequence[Header] = ()
    request_bytes = response_bytes = 0
    last_byte = b""
    injected_status = 503
    take_request_body: Callable[[bytes], None] | None = None
    take_response_body: Callable[[bytes], None] | None = None
    """The sidecar sets these two if it wants to read a body."""
    on_response_head: Callable[["HttpExchange"], None] | None = None
    """The decoder calls it once the status and the headers are set, before any of the body."""

    def __init__(self, method: str, target: str, headers: list[Header]) -> None:
        super().__init__(f"{method} *")
        self.method = method
        self.target = target
        self.headers = headers
        """With their names in lower case."""

    def head_with(self, added: Header | None, removed: bytes) -> bytes:
        """Return what takes the place of the request's first part."""
        raise NotImplementedError


class Message(NamedTuple):
    """What is read of a broker's message."""

    destination: str | None
    """A queue or a topic, or the exchange that routes it. None if the name may be a user's data."""
    fingerprint: bytes | None = None
    """The same where the message is published and where it is delivered."""
    task: str | None = None
    traceparent: bytes | None = None
    records: int = 1
    """More for a batch."""


class Published(NamedTuple):
    """The part's own exchange publishes this."""

    message: Message
    routing_key: bytes | None = None
    """If the destination is an exchange. It is not stored."""


class Delivered(NamedTuple):
    message: Message
    tag: object = None
    """What its acknowledgement will name, if it needs one."""
    polled_by: Exchange | None = None
    """The call that fetched it, unless the broker sent it unasked."""
    starts_work: bool = True
    """Not so for the reply that a caller was waiting for, or if the consumer is leaving."""


class Acknowledged(NamedTuple):
    tag: object
    refusal: str | None = None
    """If the consumer has given the message back, or thrown it away."""


class Released(NamedTuple):
    """The consumer leaves in order, so the broker takes this message back."""

    tag: object


class Bound(NamedTuple):
    exchange: str
    queue: str
    pattern: bytes
    """Of routing keys, with AMQP's `*` and `#`."""
    is_removed: bool = False


class Fanout(NamedTuple):
    """This exchange routes to all its queues, whatever their patterns."""

    exchange: str


class Answered(NamedTuple):
    """Another exchange ends with this part, as when one confirmation covers several."""

    exchange: Exchange


class Withdrawn(NamedTuple):
    """The server has skipped this request, so it is no call."""

    exchange: Exchange


class Reply(NamedTuple):
    """The client gets these bytes at once, from us."""

    data: bytes


type Fact = (
    Published | Delivered | Acknowledged | Released | Bound | Fanout | Answered | Withdrawn | Reply
)


class Part(msgspec.Struct, gc=False):
    """The next bytes of one direction."""

    length: int
    """At least 1. It may reach beyond the bytes at hand, and the rest then passes unread."""
    exchange: Exchange | None = None
    """The one whose request or response these bytes are, if there is one."""
    is_last: bool = True
    """Whether that request or response ends with this part."""
    facts: Sequence[Fact] = ()
    replacement: bytes | None = None
    """What the other end gets instead. The decoder must be holding bytes back."""
    then: Literal["close", "relay", "tls"] | None = None
    """After this part the connection ends, or cannot be read any more."""
