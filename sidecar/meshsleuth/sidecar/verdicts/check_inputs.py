"""What a check sees as `request`, `response` and `state`."""

from typing import Any
from urllib.parse import parse_qsl

import msgspec

from meshsleuth.contracts.naming import path_of, path_parameters
from meshsleuth.sidecar.calls.messages import Message, content_of
from meshsleuth.sidecar.calls.open_call import OpenCall

type View = dict[str, Any]


class CannotRunError(Exception):
    """A check lacks what it needs. It counts as skipped, not as passed."""


def request_view(call: OpenCall, message: Message) -> View:
    return {
        "method": call.method,
        "path": path_of(call.target),
        "params": path_parameters(call.operation, call.target),
        "query": dict(parse_qsl(call.target.partition("?")[2], keep_blank_values=True)),
        **message_view(message),
    }


def message_view(message: Message) -> View:
    """Give the headers, and the body unless it was too long, unfinished or undecodable."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in message.headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    view: View = {"headers": headers}
    if (content := content_of(message)) is not None:
        view["body"] = _parse(content)
    return view


def _parse(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content) if content else None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return content.decode(errors="replace")
