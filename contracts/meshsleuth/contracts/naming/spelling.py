"""How services and operations are spelled."""

import re

SERVICE_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,252}"
MAX_OPERATION_LENGTH = 300
MAX_OPERATIONS = 500
"""Of one service."""
OTHER_OPERATION = "{other}"
NOT_FOUND_OPERATION = "{not-found}"
"""Requests for pages that the service does not have."""

_HTTP_OPERATION = re.compile(r"([A-Za-z-]+) +(/[^\s?#]*|\*)")
_GRPC_METHOD = re.compile(r"/?([\w.]+/\w+)")
_TCP_OPERATION = re.compile(r"tcp +(\d{1,5})", re.IGNORECASE)


def service_name(text: str) -> str:
    """Check a service's name, which travels in a header and in Redis keys."""
    if not re.fullmatch(SERVICE_PATTERN, text):
        raise ValueError(
            f"{text[:60]!r} is not a service name. Use letters, digits, '.', '_' and '-'"
        )
    return text


def operation_name(text: str) -> str:
    """Return an operation as sidecars spell it, or raise ValueError."""
    text = text.strip()
    if len(text) <= MAX_OPERATION_LENGTH:
        if text in (OTHER_OPERATION, NOT_FOUND_OPERATION):
            return text
        if http := _HTTP_OPERATION.fullmatch(text):
            return f"{http[1].upper()} {http[2]}"
        if tcp := _TCP_OPERATION.fullmatch(text):
            return f"tcp {tcp[1]}"
        if (grpc := _GRPC_METHOD.fullmatch(text)) and re.search("[A-Z]", text):
            return f"/{grpc[1]}"
    raise ValueError(
        f"{text[:60]!r} is not an operation. Write a method and a path with no query "
        "('GET /quotes/{id}'), a gRPC method ('/shop.Cart/Add') or a port ('tcp 5432')"
    )


def outline_of(operation: str) -> list[str]:
    """Blank the placeholders, which frameworks spell `{id}`, `:id` or `<int:id>`."""
    return ["*" if part[:1] in tuple("{:<") else part for part in operation.split("/")]
