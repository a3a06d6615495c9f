"""The operations around a message: `publish` at its broker, `process` or `task` at its consumer."""

import re
from functools import lru_cache
from hashlib import blake2b
from typing import Final

from meshsleuth.common.redaction import is_identifier
from meshsleuth.contracts.protocols.base import SpanAttributes
from meshsleuth.contracts.protocols.parts import Message
from meshsleuth.contracts.records import Call

FINGERPRINTED_BYTES: Final = 4000
"""Of a body. AMQP's smallest frame holds this much, so both ends see it in one piece."""
_NAME = re.compile(r"[\w.:/@{}*-]{1,200}")
_OPERATION = re.compile(rf"(publish|process|task) +({_NAME.pattern})", re.IGNORECASE)
_SEGMENT = re.compile(r"[^.:/]+")
OPERATION_HINT: Final = "a queue or a task ('publish orders', 'task shop.send')"
UNNAMED: Final = "{id}"
GIVEN_BACK: Final = "the consumer gave the message back to its queue"
REJECTED: Final = "the consumer rejected the message"


@lru_cache(maxsize=1024)
def name_of(raw: bytes) -> str:
    """For a queue, a topic or a task. Applications make queues for each user or each reply."""
    name = raw.decode(errors="replace")
    if not _NAME.fullmatch(name) or name.startswith("amq.gen-") or "@" in name:
        return UNNAMED
    return _SEGMENT.sub(lambda found: UNNAMED if _is_id(found[0]) else found[0], name)


def _is_id(segment: str) -> bool:
    return segment.isdecimal() or is_identifier(segment)


def fingerprint(*identifying: bytes) -> bytes:
    return blake2b(b"\0".join(identifying), digest_size=8).digest()


def operation_of(message: Message) -> str:
    return f"task {message.task}" if message.task else f"process {message.destination or UNNAMED}"


def parse_operation(text: str) -> str | None:
    found = _OPERATION.fullmatch(text)
    return f"{found[1].lower()} {found[2]}" if found else None


def span_attributes(system: str, call: Call) -> SpanAttributes:
    verb, _, name = call.operation.partition(" ")
    kind = {"publish": "send", "process": "process", "task": "process", "fetch": "receive"}
    return {
        "messaging.system": system,
        "messaging.operation.name": "process" if verb == "task" else verb,
        "messaging.operation.type": kind.get(verb),
        "celery.task_name" if verb == "task" else "messaging.destination.name": name or None,
    }
