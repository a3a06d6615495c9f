"""Log lines that are JSON objects, MongoDB's and PostgreSQL's among them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from meshsleuth.contracts.logs.languages.base import Frame, Thrown
from meshsleuth.contracts.logs.languages.registry import exception_in
from meshsleuth.contracts.logs.levels import ERROR_LEVELS
from meshsleuth.contracts.protocols.error_messages import without_quoted_values

_MAX_DEPTH = 3
_LEVEL_KEYS = (
    *("level", "levelname", "level_name", "severity", "severity_text", "severitytext", "lvl"),
    *("log.level", "loglevel", "@l", "@level", "s", "error_severity"),
)
_MESSAGE_KEYS = ("message", "msg", "event", "body", "@m", "@mt", "@message")
_CAUSE_KEYS = ("error", "err", "error.message", "err.message", "attr.error.codename")
_TYPE_KEYS = ("error.type", "err.type", "error.kind", "exception.type", "context.exception.class")
_STACK_KEY = re.compile(r"stack|exc_info|exception|traceback|thrown")
_PLACE_IN_CODE = re.compile(r"(?<![\w-])([\w-]++\.\w{1,5}):(?:line )?(\d+)|'line(?:no)?': ")
_LOWEST_ERROR_NUMBER = 50
"""In pino and bunyan. Monolog's numbers are ten times as high, and come with a name."""
_MAX_LINE = 2000


def read_json(line: str) -> Thrown | str | None:
    """Return the line's exception, or else its message if it is an error."""
    try:
        fields = dict(_flat(msgspec.json.decode(line), ""))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
    is_error = _is_error([fields[key] for key in _LEVEL_KEYS if key in fields])
    if is_error is False:
        return None
    message, cause = _text(fields, _MESSAGE_KEYS), _text(fields, _CAUSE_KEYS)
    for text in (value for value in fields.values() if isinstance(value, str) and "\n" in value):
        # Celery names its task in the message, and has the traceback in another field.
        whole = f"{message}\n{text}" if " raised unexpected: " in message else text
        if thrown := exception_in("\n".join(part[:_MAX_LINE] for part in whole.split("\n"))):
            return thrown
    for stack in (value for key, value in fields.items() if _STACK_KEY.search(key)):
        if place := _PLACE_IN_CODE.search(str(stack)):
            frame = Frame(place[1], place[2], None, False) if place[1] else None
            said = cause or message or "an exception was logged"
            return Thrown(_text(fields, _TYPE_KEYS) or None, said, frame, 1)
    if not is_error:
        return None
    if "error_severity" in fields:
        return without_quoted_values(message)
    return ": ".join(dict.fromkeys(filter(None, (message, cause)))) or "an error with no message"


def _is_error(levels: list[Any]) -> bool | None:
    if names := [level for level in levels if isinstance(level, str)]:
        return names[0].lower() in ERROR_LEVELS
    numbers = (level for level in levels if isinstance(level, int))
    return next((number >= _LOWEST_ERROR_NUMBER for number in numbers), None)


def _text(fields: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((text for key in keys if isinstance(text := fields.get(key), str) and text), "")


def _flat(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and key.count(".") < _MAX_DEPTH:
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}" if key else name)
    else:
        yield key.lower(), value
