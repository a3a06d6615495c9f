"""Injection points: each checked exception that a Java method declares."""

import re
from typing import Final

import msgspec

MAX_LENGTH: Final = 2000
ANSWER_KEPT_S: Final = 30
_WHOLE_NAME = re.compile(r"[^\s():]+\.[^\s():]+\([^\s():]*\):[^\s():]+")


class Point(msgspec.Struct, array_like=True):
    name: str
    """`package.Class.method(parameter types):Exception`."""
    reached: int
    injected: int
    problem: str
    """Why its exception cannot be thrown, or empty."""


class Listing(msgspec.Struct, array_like=True):
    """What the agents beside one sidecar know."""

    points: list[Point]
    skipped: dict[str, str]
    """The classes that could not be instrumented, each with the reason."""


class Inquiry(msgspec.Struct, array_like=True):
    """Lists are long and rarely wanted, so sidecars send one only when asked."""

    service: str
    token: str


def is_whole_name(text: str) -> bool:
    return bool(_WHOLE_NAME.fullmatch(text))


def is_named_by(name: str, short: str) -> bool:
    """The packages, the parameters and the exception may each be left out."""
    wanted, actual = _parts(short), _parts(name)
    return all(
        part is None or whole == part or f".{whole}".endswith(f".{part}")
        for part, whole in zip(wanted, actual, strict=True)
    )


def _parts(name: str) -> tuple[str, str | None, str | None]:
    signature, _, exception = name.partition(":")
    method, bracket, parameters = signature.replace("#", ".").replace("/", ".").partition("(")
    simple = re.sub(r"[^,]*\.", "", parameters)
    return method, f"({simple}" if bracket else None, exception or None
