"""The fault `replace`."""

import json
import re
from collections.abc import Sequence
from random import Random
from typing import Annotated, Any

import msgspec

from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.faults.actions import Rewrite
from meshsleuth.contracts.faults.base import FaultKind, Parameter

_DOTTED = re.compile(r"(?:[^.\[\]]+|\[(?:\d+|\*)\])(?:\.[^.\[\]]+|\[(?:\d+|\*)\])*")
_MAX_FIELD_LENGTH = 1000
_MAX_VALUE_BYTES = 16_384
"""One HTTP/2 frame, which is the most that a sidecar can rewrite there."""


def field_steps(field: str) -> list[str]:
    """Split `items[0].price` or `/items/0/price`. A `*` stands for every item or key."""
    if field.startswith("/"):
        return [step.replace("~1", "/").replace("~0", "~") for step in field[1:].split("/")]
    if not _DOTTED.fullmatch(field := field.removeprefix("$").removeprefix(".")):
        raise ValueError("write a path into the JSON body, such as price or items[*].price")
    return re.findall(r"[^.\[\]]+", field)


def _checked_field(field: str) -> str:
    if len(field) > _MAX_FIELD_LENGTH:
        raise ValueError(f"the limit is {_MAX_FIELD_LENGTH:,} characters. Shorten it")
    field_steps(field)
    return field


class Replace(FaultKind):
    """Give one field of each JSON response another value."""

    name = "replace"
    label = "Wrong JSON field"

    field: Annotated[
        str,
        Parameter(
            "Field",
            "A path into the JSON body, such as items[*].price.",
            "items[*].price",
            parse=_checked_field,
        ),
    ]
    value: Annotated[Any, Parameter("New value", "The field's new value, as JSON.", "-1")] = None

    def __post_init__(self) -> None:
        if len(json.dumps(self.value)) > _MAX_VALUE_BYTES:
            raise FieldError("value", f"the limit is {_MAX_VALUE_BYTES:,} bytes. Shorten it")

    def decide(self, rng: Random) -> Rewrite:
        return Rewrite(self._new_body)

    def describe(self) -> str:
        return f"replace {self.field} with {msgspec.json.encode(self.value).decode()}"

    def _new_body(self, body: bytes) -> bytes | None:
        try:
            document = json.loads(body)
            if _replace(document, field_steps(self.field), self.value):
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
