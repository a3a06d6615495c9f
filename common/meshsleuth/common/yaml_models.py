"""What the models of users' YAML files share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from meshsleuth.common.durations import parse_duration


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


def or_empty(value: Any) -> Any:
    return {} if value is None else value


_AS_TEXT = WithJsonSchema({"type": "string", "examples": ["500ms", "30s", "5m"]})
Pause = Annotated[float, BeforeValidator(parse_duration), _AS_TEXT]
"""In seconds, as is `Duration`, which cannot be zero."""
Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0), _AS_TEXT]
