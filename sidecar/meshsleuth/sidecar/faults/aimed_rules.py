"""Follow a chosen transaction down to the call at which its rule is aimed.

Two sidecars share each step. The caller's counts the calls of one request, since it sees them all.
The callee's checks the operation, since its name for a call is the one that users know.
"""

from collections import OrderedDict
from dataclasses import dataclass

from meshsleuth.contracts.faults.aim import MAX_HITS, Aim, Step
from meshsleuth.contracts.faults.base import FaultKind
from meshsleuth.contracts.faults.registry import KINDS
from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.contracts.naming.paths import path_of
from meshsleuth.contracts.naming.spelling import fills_in
from meshsleuth.contracts.protocols.http import is_named_by_body
from meshsleuth.contracts.records import BACKGROUND, PAIRED
from meshsleuth.sidecar.calls.aim_state import ASIDE, AimState
from meshsleuth.sidecar.calls.open_call import OpenCall

_REMEMBERED_TRANSACTIONS = 1000


@dataclass(slots=True)
class _Hits:
    first_at: float
    count: int = 0


@dataclass(frozen=True)
class DueFault:
    """A fault that is due to a call."""

    fault: FaultKind
    until: float


class AimedRule:
    def __init__(self, rule: Rule, aim: Aim) -> None:
        self._rule_id = rule.id
        self._caller = rule.caller
        self._aim = aim
        self._paths = [aim.path, *(earlier.path for earlier in aim.after)]
        self._faults = [rule.fault, *(KINDS[earlier.kind]() for earlier in aim.after)]
        self._hits: OrderedDict[tuple[str, int], _Hits] = OrderedDict()
        steps = (aim.entry, *(step for path in self._paths for step in path))
        self.named_by_body = {one.service for one in steps if is_named_by_body(one.operation or "")}
        """The services whose requests must be read before a step can be checked."""

    def enters_with(self, call: OpenCall) -> bool:
        return _matches(self._aim.entry, call)

    def choose(self, entry: OpenCall) -> None:
        entry.aim = AimState(self._rule_id, [0] * len(self._paths), has_arrived=True)
        entry.chosen_by = self._rule_id
        self._allow_for_holds(entry)

    def _next_steps(self, state: AimState) -> dict[int, Step]:
        places = enumerate(zip(self._paths, state.places, strict=False))
        return {number: path[at] for number, (path, at) in places if 0 <= at < len(path)}

    def leads_to(self, state: AimState, service: str) -> bool:
        return any(step.service == service for step in self._next_steps(state).values())

    def leave(self, call: OpenCall, parent: AimState) -> None:
        """At the caller's sidecar, pass the choice on to a call that may be on a path."""
        places = [ASIDE] * len(self._paths)
        for number, step in self._next_steps(parent).items():
            if step.service != call.route.service:
                goes_on = self._aim.anywhere and number == 0
            else:
                goes_on = step.nth is None or _is_nth(step, call, parent, number)
            places[number] = parent.places[number] if goes_on else ASIDE
        if any(place != ASIDE for place in places):
            call.aim = AimState(self._rule_id, places)
            self._allow_for_holds(call)

    def arrive(self, call: OpenCall, state: AimState) -> DueFault | None:
        """Where faults act on this call, take its step. Return the fault, if it was the last."""
        self._allow_for_holds(call)
        state.has_arrived, reached = True, []
        for number, step in self._next_steps(state).items():
            is_target = number == 0 and step is self._aim.path[-1]
            if _matches(step, call) and (not is_target or self._caller in (None, call.caller)):
                state.places[number] += 1
                if state.places[number] == len(self._paths[number]):
                    reached.append(number)
            elif not (self._aim.anywhere and number == 0):
                state.places[number] = ASIDE
        return self._due_fault(call, reached[0]) if reached else None

    def _due_fault(self, call: OpenCall, number: int) -> DueFault | None:
        hits = self._hits.setdefault((call.root, number), _Hits(call.started))
        if len(self._hits) > _REMEMBERED_TRANSACTIONS:
            self._hits.popitem(last=False)
        hits.count += 1
        until = hits.first_at + (self._aim.within_s or float("inf"))
        is_due = call.started < until and hits.count <= MAX_HITS
        return DueFault(self._faults[number], until) if is_due else None

    def _allow_for_holds(self, call: OpenCall) -> None:
        """A call that passed its deadline would be recorded before its caller had given up."""
        holds_s = (self._aim.within_s or 0) * (len(self._paths) + 1)
        call.deadline_s = max(call.deadline_s, holds_s)


def is_entry(call: OpenCall) -> bool:
    if not call.route.inbound:
        return False
    if call.flags & PAIRED:
        # Only a sidecar may say that a request is part of a transaction, and so exempt it.
        return not call.route.meshed
    return not (call.parent_id or call.flags & BACKGROUND)


def _matches(step: Step, call: OpenCall) -> bool:
    return step.service == call.route.service and (
        step.operation is None or call.is_selected_by(step.operation)
    )


def _is_nth(step: Step, call: OpenCall, parent: AimState, number: int) -> bool:
    # This sidecar may not have learned the placeholders that the callee's has.
    request = f"{call.method} {path_of(call.target)}"
    if not (_matches(step, call) or (call.method and fills_in(request, step.operation or ""))):
        return False
    parent.made[number] += 1
    if parent.made[number] == step.nth:
        parent.nth_call[number] = (call.target, call.statement)
        return True
    return step.retries and parent.nth_call.get(number) == (call.target, call.statement)
