"""Faults in single calls, by the sidecars."""

from typing import Any, Self

from pydantic import Field, JsonValue, ValidationError, model_validator

from meshsleuth.common.errors import UserError
from meshsleuth.common.validation import first_problem
from meshsleuth.common.yaml_models import Pause, Section
from meshsleuth.contracts.faults.rules import Kind
from meshsleuth.diagnoser.control.fault_specs import MAX_TTL_S, FaultSpec
from meshsleuth.injectors.base import Effect, Injection, Injector


class MeshFault(Section):
    """The API's fault, but with values as YAML and `${NAME}` give them."""

    kind: Kind
    service: str
    operation: str | None = None
    caller: str | None = Field(None, alias="from")
    percent: float | None = None
    seed: int | None = None
    max_count: int | None = None
    delay: Pause | None = None
    jitter: Pause | None = None
    delay_ms: float | None = None
    jitter_ms: float | None = None
    status: int | None = None
    grpc_status: str | int | None = None
    after_bytes: int | None = None
    bytes_per_s: float | None = None
    field: str | None = None
    value: JsonValue = None
    point: str | None = None
    ttl_s: float | None = None

    def spec(self) -> dict[str, Any]:
        spec = self.model_dump(by_alias=True, exclude_none=True)
        lengths = {
            f"{name}_ms": 1000 * spec.pop(name) for name in ("delay", "jitter") if name in spec
        }
        return spec | lengths

    @model_validator(mode="after")
    def _is_valid_for_the_api(self) -> Self:
        try:
            FaultSpec.model_validate(self.spec())
        except ValidationError as error:
            raise ValueError(str(first_problem(error, FaultSpec)).rstrip(".")) from None
        return self


class Mesh(Injector):
    """Delay, fail or spoil a service's calls in its sidecar."""

    Fault = MeshFault
    target_types = ("service",)

    def find_targets(self, fault: MeshFault) -> list[str]:
        services = self.stack.need_diagnoser().get("/api/v1/services", window="1h")["items"]
        known = [service["name"] for service in services]
        for name in filter(None, (fault.service, fault.caller)):
            if name not in known:
                raise UserError(
                    f"No sidecar has seen {name!r}. Known: {', '.join(known) or 'none'}."
                )
        if fault.point:
            self.stack.need_diagnoser().get("/api/v1/points", service=fault.service, reached=True)
        return [fault.service]

    def apply(self, fault: MeshFault, injection: Injection) -> None:
        spec = {"ttl_s": min(injection.ttl_s, MAX_TTL_S), **fault.spec(), "label": injection.id}
        self.stack.need_diagnoser().post("/api/v1/faults", spec)

    def undo(self, fault: MeshFault, injection: Injection) -> Effect:
        client = self.stack.need_diagnoser()
        listed = client.get("/api/v1/faults", state="all")["items"]
        ours = [one["id"] for one in listed if one["label"] == injection.id]
        hits = sum(client.delete(f"/api/v1/faults/{one}")["matched"] for one in ours)
        return Effect(hits > 0, f"the sidecars counted {hits:,} calls", hits)
