"""JSON-RPC 2.0. Its operation is the method."""

import re
from collections.abc import Mapping
from typing import Any

from meshsleuth.contracts.protocols.envelopes.base import Envelope, Verdict, objects_in, worst_of
from meshsleuth.contracts.protocols.error_messages import without_values

_METHOD = re.compile(r"[\w./:-]{1,100}", re.ASCII)
_SERVER_ERRORS = (-32603, *range(-32099, -31999))
"""The specification's internal error, and the range that it leaves to servers for their own."""


def in_json(request: Mapping[str, Any]) -> Envelope | None:
    if "jsonrpc" not in request or not isinstance(method := request.get("method"), str):
        return None
    return Envelope(f"rpc {method}" if _METHOD.fullmatch(method) else None, judge)


def judge(body: bytes) -> Verdict | None:
    errors = (one.get("error") for one in (objects_in(body) if b'"error"' in body else ()))
    return worst_of([_verdict(error) for error in errors if isinstance(error, dict)])


def _verdict(error: dict[str, Any]) -> Verdict:
    code = error.get("code")
    if code not in _SERVER_ERRORS:
        return Verdict(str(code) if isinstance(code, int) else None, None)
    return Verdict(str(code), f"{code} {without_values(str(error.get('message')))}")
