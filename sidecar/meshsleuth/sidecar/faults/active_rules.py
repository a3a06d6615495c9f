"""Keep the rules that are in force, decide which calls they hit, and count the hits."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from functools import cache, partial

from meshsleuth.contracts.faults.actions import Postpone, Reject
from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.contracts.protocols.http import is_named_by_body
from meshsleuth.sidecar.calls.open_call import OpenCall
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
        self._unsupported_field = cache(rule.fault.unsupported_field)
        action = rule.fault.decide(random.Random(0))
        self._error = action.error if isinstance(action, Reject) else None

    def hits(self, call: OpenCall) -> bool:
        rule = self.rule
        # The callee's sidecar acts, but with no header it cannot know who is calling.
        acts_here = not call.callee_has_sidecar or (
            rule.caller is not None and not call.protocol.carries_headers
        )
        return (
            acts_here
            and not (self.spent or rule.point)
            and call.started < self.expires_at
            and rule.service == call.route.service
            and (rule.operation is None or call.is_selected_by(rule.operation))
            and rule.caller in (None, call.caller)
            and not self._unsupported_field(call.protocol)
            and (
                not self._error
                or call.possible_errors is None
                or self._error in call.possible_errors
            )
            and self._choices.random() * 100 < rule.percent
        )


class Faults:
    def __init__(self, claim: Claim, matched: Counter[str], on_hit: Callable[[], None]) -> None:
        self._claim = claim
        self._on_hit = on_hit
        self.active: dict[str, ActiveRule] = {}
        self.matched = matched
        """The hits of each rule since this sidecar started."""
        self._cleared: set[str] = set()
        """Rules that have ended, though Redis could not remove them."""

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
        rules = (active.rule for active in self.active.values())
        aimed = (rule.operation for rule in rules if rule.service == call.route.service)
        return any(map(is_named_by_body, filter(None, aimed)))

    def candidates(self, call: OpenCall) -> list[ActiveRule]:
        return [active for active in self.active.values() if active.hits(call)]

    async def apply(self, call: OpenCall, candidates: list[ActiveRule]) -> FaultEffects:
        """Delays add up. Of the other faults, a call gets only the oldest."""
        effects = FaultEffects(call)
        for active in candidates:
            action = active.rule.fault.decide(active.rng)
            is_taken = effects.ending or effects.changes_response
            if (is_taken and not isinstance(action, Postpone)) or not await self._has_room(active):
                continue
            count_hit = partial(self._count_hit, call, active.rule)
            effects.add(action, partial(self._is_in_force, active), count_hit)
        return effects

    def _is_in_force(self, active: ActiveRule, now: float) -> bool:
        return active.rule.id in self.active and now < active.expires_at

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
