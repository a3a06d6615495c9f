"""A fault as users post it and read it."""

import json
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from meshsleuth.common.errors import UserError
from meshsleuth.contracts import injection_points
from meshsleuth.contracts.faults.rules import Kind, field_steps
from meshsleuth.contracts.naming.spelling import operation_name, service_name
from meshsleuth.contracts.protocols.grpc import error_name

_FIELDS_OF_KIND = {
    "delay": ("delay_ms", "jitter_ms"),
    "abort": ("status", "grpc_status"),
    "truncate": ("after_bytes",),
    "throttle": ("bytes_per_s",),
    "replace": ("field", "value"),
}
_NEEDED = {"delay": "delay_ms", "throttle": "bytes_per_s", "replace": "field", "exception": "point"}
HTTP_ONLY = ("abort", "replace")
_MAX_VALUE_BYTES = 16_384
MAX_TTL_S = 86400
_HOUR_MS = 3_600_000


def _checked_field(field: str) -> str:
    field_steps(field)
    return field


def _compact(point: str) -> str:
    if not (point := "".join(point.split())) or not point.isprintable():
        raise ValueError("write one that `meshsleuth points` lists, such as Shop.load")
    return point


class FaultSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    kind: Kind
    service: Annotated[str, AfterValidator(service_name)]
    operation: Annotated[str, AfterValidator(operation_name)] | None = None
    caller: Annotated[str, AfterValidator(service_name)] | None = Field(None, alias="from")
    percent: float = Field(100, ge=0, le=100)
    ttl_s: float = Field(60, gt=0, le=MAX_TTL_S, description="Counts from confirmation.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    max_count: int | None = Field(None, ge=1, lt=2**53, description="Shared by all replicas.")
    delay_ms: float | None = Field(None, ge=0, le=_HOUR_MS)
    jitter_ms: float | None = Field(None, ge=0, le=_HOUR_MS, description="Uniform, either way.")
    status: int | None = Field(None, ge=200, le=599, description="503 by default.")
    grpc_status: Annotated[str, BeforeValidator(error_name)] | None = Field(
        None, description="Such as UNAVAILABLE. Then only gRPC calls are hit."
    )
    after_bytes: int | None = Field(None, ge=0, lt=2**53, description="By default, half the body.")
    bytes_per_s: float | None = Field(None, ge=1, le=1e12)
    field: Annotated[str, Field(max_length=1000), AfterValidator(_checked_field)] | None = Field(
        None, description="In a JSON body, such as items[*].price."
    )
    value: JsonValue = Field(None, description="What takes the field's place.")
    point: (
        Annotated[str, Field(max_length=injection_points.MAX_LENGTH), AfterValidator(_compact)]
        | None
    ) = Field(
        None,
        description="In a Java service, for an exception or a delay: Class.method, or in full.",
    )
    label: str | None = Field(None, max_length=100, description="To find it by, with no id.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for kind, names in _FIELDS_OF_KIND.items():
            for name in names:
                if kind != self.kind and getattr(self, name) is not None:
                    raise ValueError(f"{name}: only a fault of kind {kind!r} takes it. Remove it")
        if (needed := _NEEDED.get(self.kind)) and getattr(self, needed) is None:
            raise ValueError(f"{needed}: a fault of kind {self.kind!r} needs it. Add it")
        if self.point and self.kind not in ("exception", "delay"):
            raise ValueError("point: only an exception or a delay takes it. Remove it")
        if self.point and (self.operation or self.caller):
            raise ValueError("point: a method knows no operation and no caller. Remove them")
        if self.kind in HTTP_ONLY and (self.operation or "").startswith("tcp "):
            raise ValueError("kind: a byte stream has no status and no fields. Use 'reset'")
        if self.kind == "replace" and (self.operation or "").startswith("/"):
            raise ValueError("kind: a gRPC message is not JSON. Use 'abort' or 'truncate'")
        if len(json.dumps(self.value)) > _MAX_VALUE_BYTES:
            raise ValueError(f"value: the limit is {_MAX_VALUE_BYTES:,} bytes. Shorten it")
        if self.status and self.grpc_status:
            raise ValueError("grpc_status: a gRPC error comes with status 200. Remove 'status'")
        if self.kind == "abort" and not self.grpc_status:
            self.status = self.status or 503
        return self


def refuse_if_it_hits_none(spec: FaultSpec, operations: Collection[str]) -> None:
    """Refuse an `abort` or a `replace` that fits none of the operations that a service has."""
    readable = [operation for operation in operations if not operation.startswith("tcp ")]
    grpc = [operation for operation in readable if operation.startswith("/")]
    if operations and not readable:
        streams = ", ".join(sorted(operations)[:3])
        raise UserError(
            f"kind: {spec.service} has had only byte streams ({streams}), "
            f"which {spec.kind!r} does not hit. Use reset, delay, hang, truncate or throttle."
        )
    if spec.kind == "replace" and readable and grpc == readable:
        raise UserError(
            f"kind: {spec.service} has had only gRPC calls, which 'replace' does not hit. "
            "Use abort, reset, delay, hang, truncate or throttle."
        )
    if spec.grpc_status and readable and not grpc:
        raise UserError(f"grpc_status: {spec.service} has had no gRPC call. Use 'status' instead.")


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
