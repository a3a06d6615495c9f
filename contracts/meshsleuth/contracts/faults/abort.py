"""The fault `abort`."""

from random import Random
from typing import Annotated, cast, get_args

from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.faults.actions import Reject
from meshsleuth.contracts.faults.base import FaultKind, Parameter
from meshsleuth.contracts.protocols import grpc, http
from meshsleuth.contracts.protocols.base import WireProtocol, errors_of
from meshsleuth.contracts.protocols.parts import ErrorName

_ERRORS = get_args(ErrorName.__value__)
_DEFAULT_STATUS = http.STATUS_OF["unavailable"]


def _error_name(text: str) -> str:
    if (name := text.strip().lower().replace("-", "_").replace(" ", "_")) not in _ERRORS:
        raise ValueError(f"should be one of {', '.join(_ERRORS)}")
    return name


class Abort(FaultKind):
    """Answer with an error in the service's place."""

    name = "abort"
    label = "Error"

    status: Annotated[
        int | None, Parameter("Status", "The HTTP status. By default, 503.", "503", 200, 599)
    ] = None
    grpc_status: Annotated[
        str | None,
        Parameter(
            "gRPC status",
            "A gRPC status, by name or number. Only gRPC calls are then hit.",
            "UNAVAILABLE",
            parse=grpc.error_name,
        ),
    ] = None
    error: Annotated[
        str | None,
        Parameter(
            "Server's error",
            f"Each protocol sends its own: {', '.join(_ERRORS)}. By default, the first.",
            "unavailable",
            parse=_error_name,
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.status and self.grpc_status:
            raise FieldError("grpc_status", "a gRPC error comes with status 200. Remove 'status'")
        if not (self.status or self.grpc_status):
            self.error = self.error or "unavailable"
        if self.error:
            status = http.STATUS_OF.get(cast(ErrorName, self.error))
            if self.grpc_status or self.status not in (None, status):
                raise FieldError(
                    "error", "it chooses the status itself. Remove the one or the other"
                )
            self.status = status

    @property
    def _sent_error(self) -> ErrorName | None:
        return cast(ErrorName, self.error) or ("unavailable" if self.status == 503 else None)

    def decide(self, rng: Random) -> Reject:
        error = self._sent_error
        grpc_status = grpc.STATUS_OF.get(error) if error else self.grpc_status
        return Reject(self.status or _DEFAULT_STATUS, grpc_status, error)

    def describe(self) -> str:
        return f"abort with {self.error or self.grpc_status or self.status}"

    def unsupported_field(
        self, protocol: type[WireProtocol], operation: str | None = None
    ) -> str | None:
        if not (errors := errors_of(protocol, operation)):
            return "kind"
        if error := self._sent_error:
            return None if error in errors else "error"
        if self.grpc_status:
            return None if protocol is grpc.Grpc else "grpc_status"
        return None if protocol.carries_headers else "status"
