"""gRPC's status codes."""

from typing import Final

NAMES: Final = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "UNAUTHENTICATED",
)

# The split of OpenTelemetry's semantic conventions.
SERVER_ERRORS: Final = frozenset(
    map(
        NAMES.index,
        ("UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    )
)

_NUMBERS = {
    spelling: number
    for number, name in enumerate(NAMES)
    for spelling in (str(number), f"{number}.0", name.replace("_", ""))
} | {"CANCELED": NAMES.index("CANCELLED")}


def number_of(code: object) -> int | None:
    """Read a status as libraries write it: `5`, `NOT_FOUND`, `not_found` or `NotFound`."""
    return _NUMBERS.get(str(code).strip().upper().replace("_", ""))


def error_name(code: object) -> str:
    """Return the name of an error status, given by its name or its number."""
    if not (number := number_of(code)):
        raise ValueError(f"should be one of {', '.join(NAMES[1:])}")
    return NAMES[number]
