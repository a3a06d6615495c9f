"""One fault of a plan, with the injector that will cause it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from meshsleuth.campaigns.plans import model as written
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.common.errors import UserError
from meshsleuth.common.validation import Location
from meshsleuth.injectors.base import Injector, Stack
from meshsleuth.injectors.registry import INJECTORS


@dataclass(frozen=True)
class PlannedFault:
    """As written, so that it can go into the journal and be undone from there."""

    type: str
    settings: dict[str, Any]
    options: dict[str, Any]
    after_s: float = 0.0
    lasts_s: float | None = None
    location: Location = ()

    def injector(self, stack: Stack) -> Injector:
        kind = INJECTORS[self.type]
        return kind(
            kind.Settings.model_validate(self.settings, context=stack.connector.folder), stack
        )

    def checked(self, folder: Path) -> Any:
        return INJECTORS[self.type].Fault.model_validate(self.options, context=folder)

    def find_targets(self, injector: Injector) -> list[str]:
        if targets := injector.find_targets(self.checked(injector.stack.connector.folder)):
            return targets
        raise UserError("It matches nothing that its injector may touch. Check its target.")


def plan_fault(
    source: PlanSource, plan: written.Plan, fault: written.Fault, keys: dict[str, Any], at: Location
) -> PlannedFault:
    """`keys` come from the matrix, and fill in what the fault leaves open."""
    own = {name: getattr(fault, name) for name in fault.model_fields_set - set(fault.options)}
    fault = source.checked(written.Fault, keys | fault.options, at).model_copy(update=own)
    plain = {n: written.Typed(type=n) for n in INJECTORS.names if n not in plan.injectors}
    named = plan.injectors | plain
    if fault.injector is None:
        chosen = _choose(source, list(named.values()), fault.options, at)
    else:
        chosen = named.get(fault.injector) or written.Typed(type=fault.injector)
    with source.blaming((*at, "injector")):
        kind = INJECTORS[chosen.type]
    source.checked(kind.Settings, chosen.options, (*at, "injector"))
    source.checked(kind.Fault, fault.options, at)
    return PlannedFault(chosen.type, chosen.options, fault.options, fault.after, fault.lasts, at)


def keys_for(
    plan: written.Plan, faults: Sequence[written.Fault], keys: dict[str, Any]
) -> list[dict[str, Any]]:
    """Share out a matrix's keys. One that no fault takes goes to all, to be refused by name."""
    working = INJECTORS.working()

    def takes(fault: written.Fault, key: str) -> bool:
        named = plan.injectors.get(fault.injector or "")
        kind = working.get(named.type if named else fault.injector or "")
        fields = written.Fault.model_fields | (kind.Fault.model_fields if kind else {})
        return kind is None or key in {field.alias or name for name, field in fields.items()}

    orphans = {key for key in keys if not any(takes(fault, key) for fault in faults)}
    return [{k: v for k, v in keys.items() if k in orphans or takes(f, k)} for f in faults]


def _choose(
    source: PlanSource, candidates: list[written.Typed], options: dict[str, Any], at: Location
) -> written.Typed:
    """Take the first that knows the kind and accepts the target, the plan's own ones first."""
    working = INJECTORS.working()
    kind = options.get("kind", "command" if "run" in options else None)
    able = [c for c in candidates if c.type in working and kind in working[c.type].kinds()]
    if not able:
        known = ", ".join(sorted({kind for one in working.values() for kind in one.kinds()}))
        raise source.error((*at, "kind"), f"should be one of {known}")
    for candidate in able:
        try:
            working[candidate.type].Fault.model_validate(options, context=source.folder)
        except ValidationError:
            continue
        return candidate
    return able[0]
