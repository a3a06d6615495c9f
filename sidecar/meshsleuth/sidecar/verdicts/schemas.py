"""Validate a response's body against a JSON Schema, and say which field breaks it.

    the body breaks the schema: response.body.items[].price should be a number, and is a string

jsonschema's own messages quote values, so they are never used. A key is shown only if the schema
names it, since any other may be a user's name or a token.
"""

from __future__ import annotations

import json
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from meshsleuth.common.redaction import redact
from meshsleuth.sidecar.verdicts.check_inputs import CannotRunError
from meshsleuth.sidecar.verdicts.json_types import type_of, with_article

if TYPE_CHECKING:
    from jsonschema import ValidationError

_MAX_QUOTED = 60


class Schema:
    def __init__(self, schema: dict[str, Any]) -> None:
        # Imported late, because most sidecars have no schema and need not pay for the library.
        from jsonschema.validators import validator_for
        from referencing import Registry

        # With an empty registry, a `$ref` is never fetched over the network.
        self._validator = validator_for(schema)(schema, registry=Registry())

    def problem_in(self, body: Any) -> str | None:
        from jsonschema.exceptions import best_match

        try:
            first = next(self._validator.iter_errors(body), None)
        except Exception:  # A reference that leads nowhere, or a body nested too deeply.
            raise CannotRunError from None
        if first is None:
            return None
        # Of the branches of an `anyOf`, this takes the one that came nearest to fitting.
        return f"the body breaks the schema: {_described(best_match([first]))}"


def _described(error: ValidationError) -> str:
    place, keyword = _place_of(error), error.validator
    wanted: Any = error.validator_value
    got: Any = error.instance
    if keyword == "required" and isinstance(wanted, list):
        return f"{place}.{next(name for name in wanted if name not in got)} is missing"
    if keyword in ("additionalProperties", "unevaluatedProperties"):
        return f"{place} has a field that is not allowed"
    if keyword is None:
        return f"{place} holds {type_of(got)} where nothing is allowed"
    if types := _types_wanted(error):
        return f"{place} should be {' or '.join(map(with_article, types))}, and is {type_of(got)}"
    quoted = json.dumps(wanted, default=str)
    rule = f"{keyword} {redact(quoted)}" if len(quoted) <= _MAX_QUOTED else keyword
    return f"{place} should fit {rule}, and is {type_of(got)} that does not"


def _types_wanted(error: ValidationError) -> list[str]:
    """Return none unless the value's type is all that is wrong, in every branch."""
    branches = error.context or [error]
    if any(one.validator != "type" or one.absolute_path != error.absolute_path for one in branches):
        return []
    wanted: list[Any] = [one.validator_value for one in branches]
    names = (name for one in wanted for name in (one if isinstance(one, list) else [one]))
    return list(dict.fromkeys(map(str, names)))


def _place_of(error: ValidationError) -> str:
    named = {name for key, name in pairwise(error.absolute_schema_path) if key == "properties"}
    steps = (
        "[]" if isinstance(step, int) else f".{step if step in named else '*'}"
        for step in error.absolute_path
    )
    return f"response.body{''.join(steps)}"
