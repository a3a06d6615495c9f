"""Put the environment's values into a plan, and keep them out of all that is stored or printed."""

import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any, NamedTuple
from urllib.parse import quote

from meshsleuth.common.validation import Location

MIN_HIDDEN_LENGTH = 4
"""A shorter value is no secret, and hiding every `10` would garble a report."""
_REFERENCE = re.compile(r"\$\$|\$\{([A-Za-z_]\w*)\}")
_SECRET_KEY = re.compile(r"passw|secret|token|authorization|credential|api[_-]?key", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_KEY_TO_VALUE = r"""["']?\s*[:=]\s*["']?"""


class MissingVariableError(Exception):
    pass


def texts_in(node: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(node, str):
        yield location, node
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from texts_in(child, (*location, key))


def with_texts(node: Any, change: Callable[[str], str]) -> Any:
    return with_keyed_texts(node, lambda text, _: change(text))


def with_keyed_texts(node: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(node, dict):
        return {name: with_keyed_texts(child, change, name) for name, child in node.items()}
    if isinstance(node, list | tuple):
        return [with_keyed_texts(child, change) for child in node]
    return change(node, key) if isinstance(node, str) else node


def variables_in(text: str) -> list[str]:
    return [name for name in _REFERENCE.findall(text) if name]


class WrittenSecret(NamedTuple):
    location: Location
    name: str
    """Of the variable that could stand for it."""
    value: str
    key: str | None
    """None for the password in a URL."""


def written_out(document: Any) -> Iterator[WrittenSecret]:
    """Find what looks like a secret and is in the plan itself. No two values share a name."""
    values: dict[str, str | None] = {
        name: None for _, text in texts_in(document) for name in variables_in(text)
    }

    def name_for(stem: str, value: str) -> str:
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        return next(name for name in names if values.setdefault(name, value) == value)

    for location, text in texts_in(document):
        key = str(location[-1] if location else "")
        stem = re.sub(r"\W", "_", key).upper()
        if _SECRET_KEY.search(stem) and len(text) >= MIN_HIDDEN_LENGTH and not variables_in(text):
            yield WrittenSecret(location, name_for(stem, text), text, key)
        for password in _URL_PASSWORD.findall(text):
            if not variables_in(password):
                yield WrittenSecret(location, name_for("PASSWORD", password), password, None)


class _Hidden(NamedTuple):
    value: str
    before: str = ""
    after: str = ""
    """Patterns for what must be on each side of the value."""


def _spellings(value: str) -> set[str]:
    return {value, quote(value, safe=""), json.dumps(value)[1:-1]}


class Secrets:
    """A variable's value is hidden everywhere, and a written-out secret only where it stands.

    The latter is often a word such as `postgres`, which is also in the names of containers. An undo
    from the journal would then need a variable that the user has never heard of.
    """

    def __init__(self) -> None:
        self._references: dict[_Hidden, str] = {}
        self._keyed: dict[tuple[str, str], str] = {}

    def add(self, name: str, value: str) -> None:
        if len(value) >= MIN_HIDDEN_LENGTH:
            for spelling in _spellings(value):
                self._references.setdefault(_Hidden(spelling), f"${{{name}}}")

    def add_written(self, secret: WrittenSecret) -> None:
        reference, key = f"${{{secret.name}}}", secret.key
        sides = (re.escape(key) + _KEY_TO_VALUE, "") if key else (":", "@")
        for spelling in _spellings(secret.value) | _spellings(secret.value.replace("$$", "$")):
            self._references[_Hidden(spelling, *sides)] = reference
            if key:
                self._keyed[key, spelling] = reference

    def expand(self, text: str) -> str:
        def value_of(reference: re.Match[str]) -> str:
            if (name := reference[1]) is None:
                return "$"
            if name not in os.environ:
                raise MissingVariableError(name)
            self.add(name, os.environ[name])
            return os.environ[name]

        return _REFERENCE.sub(value_of, text)

    def hide(self, text: str, key: str = "") -> str:
        """`key` is the one that the text is the value of, if any."""
        return self._keyed.get((key, text)) or _replace(text, self._references)

    def unexpand(self, text: str, key: str = "") -> str:
        """Hide them in such a way that `expand` gives the text back."""
        changes = {_Hidden("$"): "$$"} | self._references
        return self._keyed.get((key, text)) or _replace(text, changes)


def _replace(text: str, changes: dict[_Hidden, str]) -> str:
    present = sorted((one for one in changes if one.value in text), key=lambda one: -len(one.value))
    pattern = "|".join(f"({one.before}){re.escape(one.value)}(?={one.after})" for one in present)

    def replacement(found: re.Match[str]) -> str:
        assert found.lastindex
        return found[found.lastindex] + changes[present[found.lastindex - 1]]

    return re.sub(pattern, replacement, text) if present else text
