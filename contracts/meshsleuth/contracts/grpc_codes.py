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


def error_name(code: object) -> str:
    """Return the name of an error status, given by its name or its number."""
    text = str(code).strip().upper()
    name = {str(number): name for number, name in enumerate(NAMES)}.get(text, text)
    if name not in NAMES[1:]:
        raise ValueError(f"should be one of {', '.join(NAMES[1:])}")
    return name
