"""A fault as users post it and read it."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from meshsleuth.contracts.grpc_codes import error_name
from meshsleuth.contracts.names import operation_name, service_name

_FIELDS_OF_KIND = {
    "delay": ("delay_ms", "jitter_ms"),
    "abort": ("status", "grpc_status"),
    "reset": (),
}
_HOUR_MS = 3_600_000


class FaultSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    kind: Literal["delay", "abort", "reset"]
    service: Annotated[str, AfterValidator(service_name)]
    operation: Annotated[str, AfterValidator(operation_name)] | None = None
    caller: Annotated[str, AfterValidator(service_name)] | None = Field(None, alias="from")
    percent: float = Field(100, ge=0, le=100)
    ttl_s: float = Field(60, gt=0, le=86400, description="Counts from confirmation.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    max_count: int | None = Field(None, ge=1, lt=2**53, description="Shared by all replicas.")
    delay_ms: float | None = Field(None, ge=0, le=_HOUR_MS)
    jitter_ms: float | None = Field(None, ge=0, le=_HOUR_MS, description="Uniform, either way.")
    status: int | None = Field(None, ge=200, le=599, description="503 by default.")
    grpc_status: Annotated[str, BeforeValidator(error_name)] | None = Field(
        None, description="Such as UNAVAILABLE. Then only gRPC calls are hit."
    )

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for kind, names in _FIELDS_OF_KIND.items():
            for name in names:
                if kind != self.kind and getattr(self, name) is not None:
                    raise ValueError(f"{name}: only a fault of kind {kind!r} takes it. Remove it")
        if self.kind == "delay" and self.delay_ms is None:
            raise ValueError("delay_ms: a delay needs a length. Add it")
        if self.kind == "abort" and (self.operation or "").startswith("tcp "):
            raise ValueError("kind: a byte stream has no status to abort with. Use 'reset'")
        if self.status and self.grpc_status:
            raise ValueError("grpc_status: a gRPC error comes with status 200. Remove 'status'")
        if self.kind == "abort" and not self.grpc_status:
            self.status = self.status or 503
        return self


class Fault(FaultSpec):
    """A stored format."""

    model_config = ConfigDict(extra="ignore", strict=False, serialize_by_alias=True)

    id: str
    state: Literal["active", "expired", "spent", "cleared"]
    started_at: datetime
    ends_at: datetime
    remaining_s: float = 0
    matched: int = Field(0, description="The calls that it hit.")
    warning: str | None = None
