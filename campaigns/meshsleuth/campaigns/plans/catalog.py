"""What a plan can name: injectors, types of target, and the targets of a live stack."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field

from meshsleuth.campaigns.plans.model import Plan
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.services import Services
from meshsleuth.injectors.base import Stack
from meshsleuth.injectors.containers import Containers
from meshsleuth.injectors.registry import INJECTORS


class InjectorInfo(BaseModel):
    name: str
    summary: str
    kinds: list[str] = []
    target_types: list[str] = []
    settings: dict[str, Any] | None = Field(None, description="A JSON Schema, as is `fault`.")
    fault: dict[str, Any] | None = None


class TargetType(BaseModel):
    name: str
    injectors: list[str]
    listed: bool = Field(description="We can list its targets. Others are named in the plan.")


class Target(BaseModel):
    type: str
    name: str


def injectors() -> list[InjectorInfo]:
    found = []
    for name in INJECTORS.names:
        try:
            kind = INJECTORS[name]
        except UserError as error:
            found.append(InjectorInfo(name=name, summary=str(error)))
            continue
        info = InjectorInfo(
            name=name,
            summary=(inspect.getdoc(kind) or "").partition("\n")[0],
            kinds=list(kind.kinds()),
            target_types=list(kind.target_types),
            settings=kind.Settings.model_json_schema(),
            fault=kind.Fault.model_json_schema(),
        )
        found.append(info)
    return found


def _services(stack: Stack) -> list[str]:
    return [
        s.name for s in stack.need_diagnoser().get("/api/v1/services", Services, window="1h").items
    ]


def _pods(stack: Stack) -> list[str]:
    if not stack.namespace:
        raise UserError("Pods are in a namespace. Pass --namespace.")
    with stack.platform().coverage(stack.need_diagnoser()) as coverage:
        return sorted(coverage.running().values())


_LISTERS: dict[str, Callable[[Stack], list[str]]] = {
    "service": _services,
    "container": lambda stack: Containers(stack).of_project(),
    "pod": _pods,
    "host": lambda stack: [stack.connector.host],
}


def target_types() -> list[TargetType]:
    known = injectors()
    return [
        TargetType(
            name=name,
            injectors=[one.name for one in known if name in one.target_types],
            listed=name in _LISTERS,
        )
        for name in dict.fromkeys(name for one in known for name in one.target_types)
    ]


def targets(stack: Stack, wanted: str | None) -> list[Target]:
    """With no type, leave out those that this stack does not have."""
    if wanted and wanted not in _LISTERS:
        raise UserError(f"Targets of type {wanted!r} cannot be listed. Try {', '.join(_LISTERS)}.")
    found = []
    for name in [wanted] if wanted else _LISTERS:
        try:
            found += [Target(type=name, name=target) for target in _LISTERS[name](stack)]
        except UserError:
            if wanted:
                raise
    return found


def plan_schema() -> dict[str, Any]:
    """For editors. It gives the keys of each injector that a fault names."""
    schema = Plan.model_json_schema()
    fault, cases = schema["$defs"]["Fault"], []
    for name, kind in INJECTORS.working().items():
        own = kind.Fault.model_json_schema()
        schema["$defs"] |= own.get("$defs", {})
        # A matrix may supply any key, so none is required.
        keys = {
            "properties": fault["properties"] | own["properties"],
            "additionalProperties": False,
        }
        named = {"properties": {"injector": {"const": name}}, "required": ["injector"]}
        cases.append({"if": named, "then": keys})
    fault["allOf"] = cases
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
