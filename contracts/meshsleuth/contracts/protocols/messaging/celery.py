"""What Celery's messages look like, on RabbitMQ and in a Redis list."""

import re
from typing import Final

import msgspec

from meshsleuth.contracts.protocols.messaging.work import FINGERPRINTED_BYTES, fingerprint, name_of
from meshsleuth.contracts.protocols.parts import Message

CONTROL_EXCHANGES: Final = re.compile(rb"celeryev|.*\.pidbox")
"""Workers tell each other of their state through these, all the time."""
OWN_COMMANDS: Final = ("ZADD", "ZREM", "ZREVRANGEBYSCORE", "HSET", "HDEL", "PUBLISH")
OWN_KEYS: Final = re.compile(rb"unacked(?:_index)?\Z|/\d+\.(?:celeryev|\w+\.pidbox)\b")
"""On Redis, a worker notes each message that it holds. Removing the note is the acknowledgement."""
OF_THE_TRANSPORT: Final = re.compile(rb"_kombu\.binding|unacked_(?:index|mutex)\Z")
"""A connection that names such a key is Celery's own, and all but its pushes is upkeep."""
CONTROL_MESSAGE: Final = Message(None, records=0)
_CONTROL_REPLY = re.compile(rb'"delivery_info": ?\{"exchange": ?"reply\.[\w.]+\.pidbox"')
_DELIVERY_TAG = re.compile(rb'"delivery_tag": ?"([^"]{1,64})"')


class _Headers(msgspec.Struct):
    task: str
    id: str
    retries: int = 0
    traceparent: str | None = None


class _DeliveryInfo(msgspec.Struct):
    routing_key: str


class _Properties(msgspec.Struct):
    delivery_info: _DeliveryInfo


class _Envelope(msgspec.Struct):
    headers: _Headers
    properties: _Properties


_read_envelope = msgspec.json.Decoder(_Envelope).decode


def read_list_item(item: bytes) -> Message:
    """The key of a list is never stored, so only a Celery message has a destination."""
    if item.startswith(b'{"') and b'"delivery_info"' in item:
        try:
            envelope = _read_envelope(item)
        except (ValueError, msgspec.MsgspecError, RecursionError):
            if _CONTROL_REPLY.search(item):
                return CONTROL_MESSAGE
        else:
            headers = envelope.headers
            return Message(
                name_of(envelope.properties.delivery_info.routing_key.encode()),
                fingerprint(headers.id.encode(), b"%d" % headers.retries),
                name_of(headers.task.encode()),
                headers.traceparent.encode() if headers.traceparent else None,
            )
    identifying = b"%d" % len(item), item[:FINGERPRINTED_BYTES]
    return Message(None, fingerprint(*identifying) if item else None)


def delivery_tag_of(item: bytes) -> bytes | None:
    found = _DELIVERY_TAG.search(item)
    return found[1] if found else None
