"""The fault `abort`."""

from random import Random
from typing import Annotated

from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.faults.actions import Reject
from meshsleuth.contracts.faults.base import FaultKind, Parameter
from meshsleuth.contracts.protocols.base import WireProtocol
from meshsleuth.contracts.protocols.grpc import Grpc, error_name

_DEFAULT_STATUS = 503


class Abort(FaultKind):
    """Answer with an error in the service's place."""

    name = "abort"
    label = "Error status"

    status: Annotated[
        int | None, Parameter("Status", "The HTTP status. By default, 503.", "503", 200, 599)
    ] = None
    grpc_status: Annotated[
        str | None,
        Parameter(
            "gRPC status",
            "A gRPC status, by name or number. Only gRPC calls are then hit.",
            "UNAVAILABLE",
            parse=error_name,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.status and self.grpc_status:
            raise FieldError("grpc_status", "a gRPC error comes with status 200. Remove 'status'")
        if not self.grpc_status:
            self.status = self.status or _DEFAULT_STATUS

    def decide(self, rng: Random) -> Reject:
        return Reject(self.status or _DEFAULT_STATUS, self.grpc_status)

    def describe(self) -> str:
        return f"abort with {self.grpc_status or self.status}"

    def unsupported_field(self, protocol: type[WireProtocol]) -> str | None:
        is_for_others = self.grpc_status and protocol is not Grpc
        return super().unsupported_field(protocol) or ("grpc_status" if is_for_others else None)
