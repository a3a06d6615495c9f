"""HTTP/1.x and HTTP/2, whose operations are a method and a path."""

import re

from meshsleuth.contracts.protocols.base import WireProtocol
from meshsleuth.contracts.records import Call

_OPERATION = re.compile(r"([A-Za-z-]+) +(/[^\s?#]*|\*)")


class Http(WireProtocol):
    name = "http"
    plural = "HTTP calls"
    operation_hint = "a method and a path with no query ('GET /quotes/{id}')"
    capabilities = frozenset({"error_replies", "bodies"})
    carries_headers = True

    @staticmethod
    def parse_operation(text: str) -> str | None:
        found = _OPERATION.fullmatch(text)
        return f"{found[1].upper()} {found[2]}" if found else None

    @staticmethod
    def span_attributes(call: Call) -> dict[str, str | int | None]:
        method, _, path = call.operation.partition(" ")
        return {
            "http.request.method": method,
            "url.template" if call.is_caller_view else "http.route": path,
            "http.response.status_code": call.status,
            "http.request.body.size": call.request_bytes,
            "http.response.body.size": call.response_bytes,
        }


def error_code_of(status: int | None) -> str | None:
    return str(status) if status and status >= 400 else None
