"""Turn pydantic's findings into one sentence that names the field and the fix."""

import difflib
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from meshsleuth.common.errors import FieldError

type Location = tuple[int | str, ...]

_PLAIN_WORDS = {
    "missing": "is missing. Add it",
    "model_type": "should be a mapping of keys to values",
    "dict_type": "should be a mapping of keys to values",
}
_BOUNDS = ("less_than", "less_than_equal", "greater_than", "greater_than_equal")


class Problem(NamedTuple):
    location: Location
    message: str

    @property
    def field(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.location)
        return "".join(steps).removeprefix(".")[:200]

    def __str__(self) -> str:
        return f"{self.field}: {self.message}." if self.field else f"{self.message}."


def first_problem(error: ValidationError, model: type[BaseModel]) -> Problem:
    # A misspelt key also shows as a missing one, and the spelling is the cause.
    finding = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    location = tuple(step for step in finding["loc"] if step != "[key]")
    if finding["type"] == "extra_forbidden":
        return Problem(location, _unknown_key(str(location[-1]), _keys_at(model, location[:-1])))
    if isinstance(cause := finding.get("ctx", {}).get("error"), FieldError):
        return Problem((*location, cause.field), cause.problem.rstrip("."))
    message = finding["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if finding["type"] in _BOUNDS:
        given = finding["input"]
        if isinstance(given, float) and not math.isfinite(given):
            fix = "Write a number, or null where a value may be missing"
            return Problem(location, f"{json.dumps(given)} is not a finite number. {fix}")
        # pydantic writes out all the digits of a bound such as 1e100.
        message = re.sub(r"\d{16,}", lambda digits: f"{float(digits[0]):g}", message)
    return Problem(location, _PLAIN_WORDS.get(finding["type"], message))


def _unknown_key(key: str, known: list[str]) -> str:
    if nearest := difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5):
        return f"unknown key. Did you mean {nearest[0]!r}? Known keys: {', '.join(known)}"
    return f"unknown key. Known keys: {', '.join(known) or 'none'}"


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    for step in location:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if step in fields:
            model = next(_models_in(fields[str(step)].annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _models_in(argument)
