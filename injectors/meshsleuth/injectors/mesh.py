"""Faults in single calls, by the sidecars."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, JsonValue, ValidationError, create_model, model_validator

from meshsleuth.common.errors import UserError
from meshsleuth.common.validation import first_problem
from meshsleuth.common.web.models import Page
from meshsleuth.common.yaml_models import Pause, Section
from meshsleuth.contracts.api.services import Services
from meshsleuth.contracts.faults.base import DeclaredParameter
from meshsleuth.contracts.faults.registry import PARAMETERS
from meshsleuth.contracts.faults.spec import MAX_TTL_S, FaultSpec, KindName
from meshsleuth.contracts.faults.spec import Fault as InjectedFault
from meshsleuth.injectors.base import Effect, Injection, Injector


def _plan_keys(parameter: DeclaredParameter) -> dict[str, Any]:
    value_type = str | int if parameter.about.parse else parameter.type
    keys = {parameter.name: JsonValue if value_type is Any else value_type | None}
    if parameter.is_duration:
        keys[parameter.short_name] = Pause | None
    return {
        name: (kind, Field(None, description=parameter.about.help)) for name, kind in keys.items()
    }


class _Scope(Section):
    kind: KindName
    service: str
    operation: str | None = None
    caller: str | None = Field(None, alias="from")
    percent: float | None = None
    seed: int | None = None
    max_count: int | None = None
    point: str | None = None
    ttl_s: float | None = None


if TYPE_CHECKING:
    _ScopeAndParameters = _Scope
else:
    _ScopeAndParameters = create_model(
        "_ScopeAndParameters",
        __base__=_Scope,
        **{key: field for one in PARAMETERS.values() for key, field in _plan_keys(one).items()},
    )


class MeshFault(_ScopeAndParameters):
    """The API's fault, but with values as YAML and `${NAME}` give them."""

    def spec(self) -> dict[str, Any]:
        spec = self.model_dump(by_alias=True, exclude_none=True)
        for parameter in PARAMETERS.values():
            if parameter.is_duration and parameter.short_name in spec:
                spec[parameter.name] = 1000 * spec.pop(parameter.short_name)
        return spec

    @model_validator(mode="after")
    def _is_valid_for_the_api(self) -> Self:
        try:
            FaultSpec.model_validate(self.spec()).check_operation()
        except ValidationError as error:
            raise ValueError(str(first_problem(error, FaultSpec)).rstrip(".")) from None
        return self


class Mesh(Injector):
    """Delay, fail or change a service's calls in its sidecar."""

    Fault = MeshFault
    target_types = ("service",)

    def find_targets(self, fault: MeshFault) -> list[str]:
        client = self.stack.need_diagnoser()
        # One that cannot select by label cannot withdraw one either, and `undo` would fail.
        client.require_parameters("/api/v1/faults", label="none")
        services = client.get("/api/v1/services", Services, window="1h").items
        known = [service.name for service in services]
        for name in filter(None, (fault.service, fault.caller)):
            if name not in known:
                raise UserError(
                    f"No sidecar has seen {name!r}. Known: {', '.join(known) or 'none'}."
                )
        if fault.point:
            client.get("/api/v1/points", service=fault.service, reached=True)
        return [fault.service]

    def apply(self, fault: MeshFault, injection: Injection) -> None:
        spec = {"ttl_s": min(injection.ttl_s, MAX_TTL_S), **fault.spec(), "label": injection.id}
        self.stack.need_diagnoser().post("/api/v1/faults", spec)

    def undo(self, fault: MeshFault, injection: Injection) -> Effect:
        # By its label, which also bars a start that a killed runner has left on its way.
        path = f"/api/v1/fault-groups/{injection.id}"
        ended = self.stack.need_diagnoser().delete(path, Page[InjectedFault]).items
        hits = sum(one.matched for one in ended)
        return Effect(hits > 0, f"the sidecars counted {hits:,} calls", hits)
