"""A fault rule, as sidecars read it from Redis."""

from typing import Final

import msgspec

HISTORY_S: Final = 7 * 86400
CLAIMS_FIELD: Final = "claims"
"""In a fault's hash of matches: the calls that asked for one of its `max_count` places."""


class Rule(msgspec.Struct, omit_defaults=True):
    id: str
    kind: str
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


decode_rule = msgspec.json.Decoder(Rule).decode
