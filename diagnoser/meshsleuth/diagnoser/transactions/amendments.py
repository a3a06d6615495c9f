"""Find the call that an amendment is about, fail it, and keep its exception."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import get_args

from msgspec.structs import replace

from meshsleuth.contracts.naming.spelling import OTHER_OPERATION, outline_of
from meshsleuth.contracts.records import BACKGROUND, UNRESOLVED, Amendment, Call, Phase
from meshsleuth.contracts.spans.verdicts import is_refusing_status

_PHASE_ORDER = get_args(Phase.__value__)


class CallIndex:
    """Calls, by each way in which a reported exception can describe one."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls: dict[Hashable, Call] = {}
        for call in calls:
            self.add(call)

    def add(self, call: Call) -> None:
        service = call.service.lower()
        owners = [(service, None), *((who, a) for a in call.aliases for who in (service, None))]
        for owner in owners:
            for detail in _details(call.id, call.span, call.operation):
                self._calls.setdefault((owner, detail), call)

    def find(self, amendment: Amendment) -> Call | None:
        return next(filter(None, map(self._calls.get, _descriptions(amendment))), None)

    def fit(self, amendment: Amendment) -> list[bool]:
        """Say how closely the best call fits. Of two results, the greater is the closer."""
        return [description in self._calls for description in _descriptions(amendment)]


def _descriptions(amendment: Amendment) -> Iterator[Hashable]:
    """The most exact first. An SDK may give a service another name than its sidecar does."""
    service, alias = (amendment.service or "").lower(), amendment.trace
    for owner in ((service, alias), (service, None), (None, alias)):
        for detail in _details(amendment.span, amendment.span, amendment.operation or ""):
            yield owner, detail


def _details(call_id: str | None, parent_span: str | None, operation: str) -> Iterator[Hashable]:
    if call_id:
        yield "call", call_id
    if parent_span:
        yield "parent span", parent_span
    yield "operation", *outline_of(operation)
    yield "any"


def amend(calls: dict[str, Call], root: str, amendments: Sequence[Amendment]) -> None:
    index = CallIndex(calls.values())
    callees = {(call.parent, call.service.lower()): call for call in calls.values()}
    with_failed_callee = {call.parent for call in calls.values() if call.phase}
    for amendment in amendments:
        if amendment.service is None:
            call = calls.get(root)
        elif (call := index.find(amendment)) is None:
            first = next(iter(calls.values()))
            call = _unseen_call(first, root, root, amendment.service, amendment.operation)
            index.add(calls.setdefault(call.id, call))
        if call is None:
            continue
        # A span's exception is judged as in a trace file: a client span's is its peer's failure,
        # unless a sidecar has seen that call fail, and one that ends in a refusal is no failure.
        if source := amendment.source:
            if source.peer and call.id in with_failed_callee:
                continue
            if source.peer:
                unseen = _unseen_call(call, root, call.id, source.peer, source.name)
                unseen.caller = call.service
                call = callees.get((call.id, source.peer.lower()), unseen)
            if is_refusing_status(call) and (call.status or 0) < 500:
                continue
        calls[call.id] = _amended(calls.get(call.id, call), amendment)


def _amended(call: Call, amendment: Amendment) -> Call:
    # The first exception is the cause of later ones. A second account of it may add the frame.
    adds_frame = amendment.frame and not call.frame and amendment.reason == call.exception
    if amendment.phase == "exception" and (not call.exception or adds_frame):
        call = replace(call, exception=amendment.reason, frame=amendment.frame)
    if call.phase and not _comes_before(amendment.phase, call.phase):
        return call
    names_host = (call.reason or "").startswith(UNRESOLVED)
    return replace(
        call, phase=amendment.phase, reason=call.reason if names_host else amendment.reason
    )


def _comes_before(phase: Phase, other: Phase) -> bool:
    return _PHASE_ORDER.index(phase) < _PHASE_ORDER.index(other)


def _unseen_call(like: Call, root: str, parent: str, service: str, operation: str | None) -> Call:
    """No sidecar saw a service of that name, so the report itself stands for its call."""
    return Call(
        like.trace,
        root,
        f"reported:{service}",
        parent,
        "header",
        like.flags & BACKGROUND,
        service,
        operation or OTHER_OPERATION,
        None,
        like.at_s,
        None,
    )
