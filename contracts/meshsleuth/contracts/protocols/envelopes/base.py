"""What is known of a request whose body has been recognised."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec


class Verdict(NamedTuple):
    error_code: str | None
    failure: str | None
    """None for a client's error, which passes as a 4xx does."""


class Envelope(NamedTuple):
    operation: str | None
    """None if it keeps its HTTP name."""
    judge: Callable[[bytes], Verdict | None]
    """Gets the response's body, and returns None if that reports no error."""
    has_client_errors_under_500: bool = False


def objects_in(body: bytes) -> list[dict[str, Any]]:
    """Return a JSON body's one object, or those of a batch."""
    try:
        document = msgspec.json.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return []
    return objects_among(document if isinstance(document, list) else [document])


def objects_among(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def worst_of(verdicts: list[Verdict]) -> Verdict | None:
    return max(verdicts, key=lambda verdict: verdict.failure is not None, default=None)
