"""A fault rule, as sidecars read it from Redis."""

import re
from typing import Any, Final, Literal

import msgspec

Kind = Literal["delay", "abort", "reset", "hang", "truncate", "throttle", "replace", "exception"]

HISTORY_S: Final = 7 * 86400
CLAIMS_FIELD: Final = "claims"
"""In a fault's hash of matches: the calls that asked for one of its `max_count` places."""
LAST_HIT_FIELD: Final = "last_hit_s"
"""In the same hash: when a sidecar last reported a hit, on Redis's clock."""
_DOTTED = re.compile(r"(?:[^.\[\]]+|\[(?:\d+|\*)\])(?:\.[^.\[\]]+|\[(?:\d+|\*)\])*")


class Rule(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An unknown field may narrow a rule, so a rule is understood whole or not applied."""

    id: str
    kind: Kind
    service: str
    expires_s: float
    """On Redis's clock."""
    operation: str | None = None
    caller: str | None = None
    percent: float = 100.0
    seed: int | None = None
    max_count: int | None = None
    delay_ms: float | None = None
    jitter_ms: float | None = None
    status: int | None = None
    grpc_status: str | None = None
    after_bytes: int | None = None
    bytes_per_s: float | None = None
    field: str | None = None
    value: Any = None
    point: str | None = None
    """A Java agent applies such a rule, and the proxy does not."""


def field_steps(field: str) -> list[str]:
    """Split `items[0].price` or `/items/0/price`. A `*` stands for every item or key."""
    if field.startswith("/"):
        return [step.replace("~1", "/").replace("~0", "~") for step in field[1:].split("/")]
    if not _DOTTED.fullmatch(field := field.removeprefix("$").removeprefix(".")):
        raise ValueError("write a path into the JSON body, such as price or items[*].price")
    return re.findall(r"[^.\[\]]+", field)


class RuleHeader(msgspec.Struct):
    """What can be read of any rule, also of a later version's."""

    id: str
    service: str
    expires_s: float
