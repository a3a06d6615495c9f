"""gRPC, whose operations are methods, and its status codes."""

import re
from typing import Final

from meshsleuth.contracts.protocols.base import SpanAttributes, WireProtocol
from meshsleuth.contracts.protocols.parts import ErrorName
from meshsleuth.contracts.records import Call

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

STATUS_OF: Final[dict[ErrorName, str]] = {
    "unavailable": "UNAVAILABLE",
    "timeout": "DEADLINE_EXCEEDED",
    "out_of_memory": "RESOURCE_EXHAUSTED",
}

_NUMBERS = {
    spelling: number
    for number, name in enumerate(NAMES)
    for spelling in (str(number), f"{number}.0", name.replace("_", ""))
} | {"CANCELED": NAMES.index("CANCELLED")}


_METHOD = re.compile(r"/?([\w.]+/\w+)")


class Grpc(WireProtocol):
    name = "grpc"
    plural = "gRPC calls"
    operation_hint = "a gRPC method ('/shop.Cart/Add')"
    errors = tuple(STATUS_OF)
    carries_headers = True

    @staticmethod
    def parse_operation(text: str) -> str | None:
        # With no capital letter, it is more likely a path whose HTTP method was forgotten.
        found = _METHOD.fullmatch(text)
        return f"/{found[1]}" if found and re.search("[A-Z]", text) else None

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        status = call.grpc_status
        return {
            "rpc.system.name": "grpc",
            "rpc.method": call.operation[1:],
            "rpc.response.status_code": "OK" if status == 0 else error_code_of(status),
        }


def error_code_of(status: int | None) -> str | None:
    if not status:
        return None
    return NAMES[status] if 0 < status < len(NAMES) else str(status)


def number_of(code: object) -> int | None:
    """Read a status as libraries write it: `5`, `NOT_FOUND`, `not_found` or `NotFound`."""
    return _NUMBERS.get(str(code).strip().upper().replace("_", ""))


def error_name(code: object) -> str:
    """Return the name of an error status, given by its name or its number."""
    if not (number := number_of(code)):
        raise ValueError(f"should be one of {', '.join(NAMES[1:])}")
    return NAMES[number]
