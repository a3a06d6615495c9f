"""Evaluate a check's `holds`, and say which part of it is false.

For `response.status == `200` && response.body.price > `0``, a price of "5" gives

    does not hold: response.body.price > `0` (response.body.price is a string)

Every word of that comes from the check or is the name of a type, so no value is stored.
"""

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, cast

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.lexer import Lexer
from jmespath.parser import ParsedResult

from meshsleuth.sidecar.verdicts.check_inputs import View
from meshsleuth.sidecar.verdicts.json_types import type_of

type _Node = dict[str, Any]
type _Path = tuple[str | int, ...]

_MAX_PATHS = 4
_DEPTH = {"lparen": 1, "lbracket": 1, "lbrace": 1, "filter": 1}
_DEPTH |= {"rparen": -1, "rbracket": -1, "rbrace": -1}
_CHAINS = ("subexpression", "index_expression")
_ON_THEIR_FIRST_CHILD = (*_CHAINS, "pipe", "projection", "filter_projection", "value_projection")
"""Their other children start at what the first one gave, and not at the check's inputs."""


class Expression:
    def __init__(self, source: str) -> None:
        self._whole = jmespath.compile(source)
        self._conjuncts = [jmespath.compile(text) for text in _conjuncts_of(source)]

    def problem_in(self, scope: View) -> str | None:
        if _result(self._whole, scope) is True:
            return None
        # If none is false, the last gave the whole result, which is not exactly `true`.
        false = (part for part in self._conjuncts if _is_false(_result(part, scope)))
        failed = next(false, self._conjuncts[-1])
        quoted = " ".join(failed.expression.split())
        parsed: Any = failed.parsed
        types = list(dict.fromkeys(_found_at(path, scope) for path in _paths_in(parsed)))
        return f"does not hold: {quoted}" + (f" ({', '.join(types[:_MAX_PATHS])})" if types else "")


def _result(expression: ParsedResult, scope: View) -> object:
    try:
        return expression.search(scope)
    except (JMESPathError, TypeError, ValueError):
        return False


def _is_false(result: object) -> bool:
    """In JMESPath, zero is true."""
    return result is False or result in (None, "", [], {})


def _conjuncts_of(source: str) -> list[str]:
    """Split the text at each outermost `&&`. The parsed tree has no positions, but tokens do."""
    outermost: list[Any] = []
    depth = 0
    for token in Lexer().tokenize(source):
        if not depth:
            outermost.append(token)
        depth += _DEPTH.get(token["type"], 0)
    kinds = [token["type"] for token in outermost]
    if kinds == ["lparen", "eof"]:
        return _conjuncts_of(source.strip()[1:-1])
    if "and" not in kinds or "or" in kinds or "pipe" in kinds:
        return [source]
    cuts = [token["start"] for token in outermost if token["type"] == "and"]
    edges = zip((0, *(cut + len("&&") for cut in cuts)), (*cuts, len(source)), strict=True)
    return [part for start, end in edges for part in _conjuncts_of(source[start:end])]


def _paths_in(node: _Node) -> Iterator[_Path]:
    """Yield the plain paths into the check's inputs, each up to its first wildcard or filter."""
    plain = takewhile(lambda step: step is not None, _steps_of(node))
    if path := cast("_Path", tuple(plain)):
        yield path
    elif node["type"] not in ("expref", "slice"):
        for child in node["children"][: 1 if node["type"] in _ON_THEIR_FIRST_CHILD else None]:
            yield from _paths_in(child)


def _steps_of(node: _Node) -> Iterator[str | int | None]:
    """None stands for a step that is neither a field nor an index."""
    if node["type"] in ("field", "index"):
        yield node["value"]
    elif node["type"] in _CHAINS:
        for child in node["children"]:
            yield from _steps_of(child)
    elif node["type"] in (*_ON_THEIR_FIRST_CHILD, "flatten"):
        yield from _steps_of(node["children"][0])
        yield None
    elif node["type"] != "identity":
        yield None


def _found_at(path: _Path, scope: View) -> str:
    """Describe the end of the path, or else the place where it breaks off."""
    value: Any = scope
    for taken, step in enumerate(path):
        can_go_on = isinstance(value, dict if isinstance(step, str) else list)
        if not can_go_on:
            return f"{_spelled(path[:taken])} is {type_of(value)}"
        try:
            value = value[step]
        except LookupError:
            return f"{_spelled(path[: taken + 1])} is missing"
    return f"{_spelled(path)} is {type_of(value)}"


def _spelled(path: _Path) -> str:
    def spell(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        return f".{step if step.isidentifier() else json.dumps(step)}"

    return "".join(map(spell, path)).removeprefix(".") or "@"
