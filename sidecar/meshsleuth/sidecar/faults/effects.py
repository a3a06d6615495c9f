"""What the faults that spoil a response do to its bytes, in any protocol."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from meshsleuth.contracts.faults.rules import Rule, field_steps
from meshsleuth.sidecar.calls.open_call import Message
from meshsleuth.sidecar.verdicts.check_inputs import content_of

THROTTLE_TICK_S = 0.05
CUT_SHORT = "the response was cut short"


def bytes_to_keep(rule: Rule, length: int) -> int:
    return length // 2 if rule.after_bytes is None else rule.after_bytes


def paced(rule: Rule, data: bytes) -> Iterator[tuple[float, bytes]]:
    """Cut bytes into pieces, each with the seconds to wait before it."""
    rate = rule.bytes_per_s or 1
    size = max(1, int(rate * THROTTLE_TICK_S))
    for start in range(0, len(data), size):
        piece = data[start : start + size]
        yield len(piece) / rate, piece


def replaced(rule: Rule, response: Message) -> bytes | None:
    """Return the new body, uncompressed, or None if the response has no such field."""
    try:
        document = json.loads(content_of(response) or b"")
        if _replace(document, field_steps(rule.field or ""), rule.value):
            return json.dumps(document, separators=(",", ":")).encode()
    except (ValueError, RecursionError):
        pass
    return None


def _replace(node: Any, steps: Sequence[str], value: object) -> bool:
    if not isinstance(node, dict | list):
        return False
    places = list(node) if isinstance(node, dict) else range(len(node))
    chosen = [place for place in places if steps[0] in ("*", str(place))]
    if len(steps) > 1:
        return sum(_replace(node[place], steps[1:], value) for place in chosen) > 0
    for place in chosen:
        node[place] = value
    return bool(chosen)
