"""Keep the rules that are in force, decide which calls they hit, and count the hits."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

from meshsleuth.contracts.faults.actions import Postpone, Reject
from meshsleuth.contracts.faults.base import FaultKind
from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.contracts.protocols.base import WireProtocol
from meshsleuth.contracts.protocols.http import is_named_by_body
from meshsleuth.contracts.protocols.parts import ErrorName
from meshsleuth.contracts.records import CONTESTED
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.faults.aimed_rules import AimedRule, is_entry
from meshsleuth.sidecar.faults.effects import FaultEffects

type Claim = Callable[[Rule], Awaitable[int | None]]
"""Take a number in the queue for a rule's `max_count` places, or None if Redis does not say."""


class ActiveRule:
    def __init__(self, rule: Rule, expires_at: float) -> None:
        self.rule = rule
        self.expires_at = expires_at
        self.spent = False
        self._choices = random.Random(rule.seed)
        # Apart from the choices, so that a kind's own draws do not change which calls a seed picks.
        self.rng = random.Random(rule.seed if rule.seed is None else f"jitter {rule.seed}")
        self._fits = cache(partial(_fits, rule.fault))
        self.aimed = AimedRule(rule, rule.aim) if rule.aim else None
        self.last_turn = -1

    def draws(self) -> bool:
        return self._choices.random() * 100 < self.rule.percent

    def hits(self, call: OpenCall) -> bool:
        rule = self.rule
        # The callee's sidecar acts, but with no header it cannot know who is calling.
        acts_here = not call.callee_has_sidecar or (
            rule.caller is not None and not call.protocol.carries_headers
        )
        return (
            acts_here
            and not (self.spent or rule.point or self.aimed)
            and call.started < self.expires_at
            and rule.service == call.route.service
            # A failed probe would have the pod restarted, which outlasts the fault.
            and (call.is_selected_by(rule.operation) if rule.operation else not call.is_probe)
            and rule.caller in (None, call.caller)
            and self._fits(call.protocol, _possible_errors(call))
            and self.draws()
        )


def _possible_errors(call: OpenCall) -> frozenset[ErrorName] | None:
    return None if call.possible_errors is None else frozenset(call.possible_errors)


def _fits(
    fault: FaultKind, protocol: type[WireProtocol], errors: frozenset[ErrorName] | None
) -> bool:
    action = fault.decide(random.Random(0))
    error = action.error if isinstance(action, Reject) else None
    return not fault.unsupported_field(protocol) and (
        not error or errors is None or error in errors
    )


class Candidate(NamedTuple):
    """A rule that wants a call."""

    active: ActiveRule
    fault: FaultKind | None
    """None if it only chooses the transaction that this call begins."""
    until: float = math.inf


class Faults:
    def __init__(self, claim: Claim, matched: Counter[str], on_hit: Callable[[], None]) -> None:
        self._claim = claim
        self._on_hit = on_hit
        self.active: dict[str, ActiveRule] = {}
        self.matched = matched
        """The hits of each rule since this sidecar started."""
        self._cleared: set[str] = set()
        """Rules that have ended, though Redis could not remove them."""
        self._aimed_requests: dict[OpenCall, AimedRule] = {}
        """Those in flight here that may lead to a hit."""
        self._turns = itertools.count()

    def replace(self, rules: Iterable[Rule], redis_now_s: float, now: float) -> None:
        """Take over the rules. Each then expires on our own clock, with or without Redis."""
        known, self.active = self.active, {}
        for rule in sorted(rules, key=lambda rule: rule.id):
            if rule.id in self._cleared:
                continue
            active = known.get(rule.id) or ActiveRule(rule, now)
            active.expires_at = now + rule.expires_s - redis_now_s
            self.active[rule.id] = active
        self.forget_expired(now)

    def clear(self, rule_id: str) -> None:
        self._cleared.add(rule_id)
        self.active.pop(rule_id, None)

    def forget_expired(self, now: float) -> None:
        """With no rule at all, requests take a quicker path."""
        self.active = {name: one for name, one in self.active.items() if now < one.expires_at}

    def await_name_of(self, call: OpenCall) -> bool:
        """Say whether a rule names an operation that only the rest of this request can show."""
        request = call.request
        if not (request and request.may_name_call) or request.complete or request.body is None:
            return False
        service = call.route.service
        return any(
            service in active.aimed.named_by_body
            if active.aimed
            else active.rule.service == service and is_named_by_body(active.rule.operation or "")
            for active in self.active.values()
        )

    def follow_aim(self, call: OpenCall) -> None:
        """For a call that leaves, once it has its parent."""
        state = call.parent.aim if call.parent else None
        if state and (active := self.active.get(state.rule_id)) and active.aimed:
            active.aimed.leave(call, state)
        if call.flags & CONTESTED:
            for request, aimed in self._aimed_requests.items():
                is_open = request.ended is None
                if is_open and request.aim and aimed.leads_to(request.aim, call.route.service):
                    request.flags |= CONTESTED

    def candidates(self, call: OpenCall) -> list[Candidate]:
        found = [Candidate(one, one.rule.fault) for one in self.active.values() if one.hits(call)]
        aimed = self._due_by_aim(call) if call.aim else self._chooser_of(call)
        return [*found, aimed] if aimed else found

    def _chooser_of(self, call: OpenCall) -> Candidate | None:
        """A transaction gets one aimed rule, so that what it shows is that rule's doing.

        Rules take turns, and only one draws. So many rules at 50% still leave half untouched.
        """
        if not is_entry(call):
            return None
        waiting = [
            active
            for active in self.active.values()
            if active.aimed
            and not active.spent
            and call.started < active.expires_at
            and active.aimed.enters_with(call)
        ]
        if not waiting:
            return None
        active = min(waiting, key=lambda one: one.last_turn)
        active.last_turn = next(self._turns)
        return Candidate(active, None) if active.draws() else None

    def _due_by_aim(self, call: OpenCall) -> Candidate | None:
        state = call.aim
        active = self.active.get(state.rule_id) if state else None
        acts_at_callee = call.callee_has_sidecar and call.protocol.carries_headers
        if not (state and active and active.aimed) or state.has_arrived or acts_at_callee:
            return None
        due = active.aimed.arrive(call, state)
        self._note_aimed(call, active.aimed)
        if not due or not _fits(due.fault, call.protocol, _possible_errors(call)):
            return None
        return Candidate(active, due.fault, due.until)

    def _note_aimed(self, call: OpenCall, aimed: AimedRule) -> None:
        if call.route.inbound:
            requests = self._aimed_requests.items()
            self._aimed_requests = {one: rule for one, rule in requests if one.ended is None}
            self._aimed_requests[call] = aimed

    async def apply(self, call: OpenCall, candidates: list[Candidate]) -> FaultEffects:
        """Delays add up. Of the other faults, a call gets only the first."""
        effects = FaultEffects(call)
        for active, fault, until in candidates:
            if fault is None:
                if active.aimed and await self._has_room(active):
                    active.aimed.choose(call)
                    self._note_aimed(call, active.aimed)
                continue
            action = fault.decide(active.rng)
            if (effects.ending or effects.changes_response) and not isinstance(action, Postpone):
                continue
            if active.aimed or await self._has_room(active):
                count_hit = partial(self._count_hit, call, active.rule)
                effects.add(action, partial(self._is_in_force, active, until), count_hit)
        return effects

    def _is_in_force(self, active: ActiveRule, until: float, now: float) -> bool:
        return active.rule.id in self.active and now < min(active.expires_at, until)

    def _count_hit(self, call: OpenCall, rule: Rule) -> None:
        self.matched[rule.id] += 1
        call.faults += (rule.id,)
        self._on_hit()

    async def _has_room(self, active: ActiveRule) -> bool:
        limit = active.rule.max_count
        if limit is None:
            return True
        # Replicas share the count. Without Redis the call goes unharmed.
        place = await self._claim(active.rule)
        if place is not None and place >= limit:
            active.spent = True
        return place is not None and place <= limit
