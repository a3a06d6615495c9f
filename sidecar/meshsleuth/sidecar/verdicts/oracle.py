"""Judge a response by its status. `checks` goes on to its content."""

from typing import NamedTuple

from meshsleuth.contracts.protocols import grpc
from meshsleuth.contracts.records import Phase
from meshsleuth.sidecar.calls.open_call import OpenCall


class Failure(NamedTuple):
    phase: Phase
    reason: str


def judge_status(call: OpenCall) -> Failure | None:
    if call.grpc_status in grpc.SERVER_ERRORS:
        return Failure("exception", f"grpc-status {grpc.NAMES[call.grpc_status or 0]}")
    status = call.status
    if status is None:
        return None
    listed = [check for check in call.checks if check.statuses]
    refusing = next((check for check in listed if status not in check.statuses), None)
    if status >= 500 and (refusing or not listed):
        return Failure("exception", f"status {status}")
    if refusing:
        return Failure("content", f"status {status} is not in {sorted(refusing.statuses)}")
    return None
