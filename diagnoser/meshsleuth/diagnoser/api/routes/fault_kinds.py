"""The kinds of fault with their parameters, from which the dashboard builds its form."""

from typing import Any

from aiohttp import web
from pydantic import BaseModel

from meshsleuth.common.web.models import Page
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.faults.base import FaultKind
from meshsleuth.contracts.faults.registry import KINDS

_TYPE_NAMES = {int: "integer", float: "number", str: "text", Any: "json"}


class FormField(BaseModel):
    name: str
    type: str
    required: bool
    label: str
    help: str
    example: str
    minimum: float | None
    maximum: float | None


class KindForm(BaseModel):
    name: str
    label: str
    shows_in: str
    in_java_method: str
    parameters: list[FormField]


async def get_fault_kinds(_: web.Request) -> Page[KindForm]:
    """List the kinds of fault."""
    return Page[KindForm](items=[_form_of(kind) for kind in KINDS.values()])


def _form_of(kind: type[FaultKind]) -> KindForm:
    fields = [
        FormField.model_validate(
            {"name": name, "type": _TYPE_NAMES[value_type], "required": required, **vars(about)}
        )
        for name, value_type, required, about in kind.parameters()
    ]
    return KindForm(
        name=kind.name,
        label=kind.label,
        shows_in=kind.shows_in,
        in_java_method=kind.in_java_method,
        parameters=fields,
    )


ROUTES = [Route("GET", "/api/v1/fault-kinds", get_fault_kinds, Page[KindForm], is_documented=False)]
