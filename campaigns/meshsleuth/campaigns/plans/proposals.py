"""Choose the experiments of a first plan, from the protocols that each service was seen to speak.

Each experiment runs the workload twice, so a service gets only a few: a delay, and the failures
that are typical of its kind. One that could hit no call would end as `not_applied`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshsleuth.contracts.api.services import OperationTraffic, Service
from meshsleuth.contracts.protocols.base import CONNECT, WireProtocol, errors_of, is_work
from meshsleuth.contracts.protocols.messaging.amqp import Amqp
from meshsleuth.contracts.protocols.messaging.work import parse_operation
from meshsleuth.contracts.protocols.parts import ErrorName
from meshsleuth.contracts.protocols.registry import PROTOCOLS

type Value = str | int

_SOME_PERCENT = 20
"""For a failure that a client should survive by trying again, which it cannot if all calls fail."""
_MOST_POOLED, _POOLED_SHARE = 50, 0.02
"""A judgement: with fewer logins, by count or by share of calls, clients keep their connections."""


class Proposal(NamedTuple):
    name: str
    faults: list[dict[str, Value]]
    note: str = ""


_DELAY = Proposal("answers slowly", [{"kind": "delay", "delay": "100ms"}])
_HTTP_ERROR = Proposal("answers 503", [{"kind": "abort"}])
_RESET = Proposal("resets connections", [{"kind": "reset"}])
_SERVER_ERRORS: dict[ErrorName, tuple[str, int]] = {
    "deadlock": ("reports deadlocks", _SOME_PERCENT),
    "timeout": ("reports timeouts", _SOME_PERCENT),
    "unavailable": ("says it is unavailable", 100),
}
"""A server gets the first that its protocol has. The others in `--error` are real for writes."""
_REFUSED_LOGIN: dict[str, Value] = {
    "kind": "abort",
    "operation": CONNECT,
    "error": "too_many_connections",
}


def proposals_for(services: Sequence[Service]) -> list[tuple[Proposal, list[str]]]:
    """Return each experiment with the services that it is for."""
    by_name: dict[str, tuple[Proposal, list[str]]] = {}
    for service in services:
        for proposal in _proposals(service):
            by_name.setdefault(proposal.name, (proposal, []))[1].append(service.name)
    return list(by_name.values())


def _proposals(service: Service) -> Iterator[Proposal]:
    yield _DELAY
    # A broker's health check over HTTP does not make it a web service.
    operations = [one for one in service.operations if one.calls] or service.operations
    works = [one for one in operations if is_work(one.name)]
    served = [one for one in operations if not is_work(one.name)]
    if served or not works:
        yield from _for_server(served)
    if works:
        yield _for_worker(max(works, key=lambda work: work.calls), also_serves=bool(served))


def _for_server(operations: list[OperationTraffic]) -> Iterator[Proposal]:
    protocol = _main_protocol(operations)
    if protocol is None or protocol.carries_headers:
        yield _HTTP_ERROR
        return
    if not protocol.errors:
        yield _RESET
        return
    others = [one for one in operations if one.name != CONNECT]
    errors = {error for one in others for error in errors_of(protocol, one.name)}
    if error := next((error for error in _SERVER_ERRORS if error in errors), None):
        name, percent = _SERVER_ERRORS[error]
        yield Proposal(name, [{"kind": "abort", "error": error, "percent": percent}])
    if "too_many_connections" not in errors_of(protocol, CONNECT):
        return
    logins = sum(one.calls for one in operations if one.name == CONNECT)
    if not others or logins > max(_MOST_POOLED, _POOLED_SHARE * sum(one.calls for one in others)):
        yield Proposal("has too many connections", [_REFUSED_LOGIN])
    else:
        yield Proposal(
            "drops connections and refuses new ones",
            [_REFUSED_LOGIN, {"kind": "reset", "percent": _SOME_PERCENT}],
            "Without the resets, a pool would never log in again.",
        )


def _main_protocol(operations: list[OperationTraffic]) -> type[WireProtocol] | None:
    """One that can be read comes first, since only some of the clients may use TLS."""
    calls: Counter[type[WireProtocol]] = Counter()
    for operation in operations:
        calls.update({PROTOCOLS[n]: operation.calls for n in operation.protocols if n in PROTOCOLS})
    return max(calls, key=lambda one: (not one.is_opaque, calls[one]), default=None)


def _for_worker(work: OperationTraffic, *, also_serves: bool) -> Proposal:
    """Only in AMQP does an acknowledgement take the connection that its message came on."""
    if work.protocols == [Amqp.name]:
        name, kind = "loses acknowledgements", "lose_reply"
    else:
        name, kind = "loses its broker connection", "reset"
    fault: dict[str, Value] = {"kind": kind, "percent": _SOME_PERCENT}
    # With no operation, the fault would also hit the requests that the service answers.
    if also_serves and parse_operation(work.name):
        name, fault["operation"] = f"{name} in {work.name}", work.name
    return Proposal(name, [fault], "Users may not notice, so read the report's impact too.")
