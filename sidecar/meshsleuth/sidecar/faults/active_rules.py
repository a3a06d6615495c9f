"""Decide which calls the active fault rules hit."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.sidecar.calls.open_call import OpenCall

ABORT_TEXT = b"fault injected by meshsleuth"
HANG_POLL_S = 0.1
_ENDINGS = ("abort", "reset")
_MAY_MISS = ("truncate", "replace")
"""These count as a hit only once a response has proved long enough, or to have the field."""

type Claim = Callable[[Rule], Awaitable[int | None]]
"""Take a number in the queue for a rule's `max_count` places, or None if Redis does not say."""


class ActiveRule:
    def __init__(self, rule: Rule, expires_at: float) -> None:
        self.rule = rule
        self.expires_at = expires_at
        self.spent = False
        self._choices = random.Random(rule.seed)
        # Apart from the choices, so that adding jitter does not change which calls a seed picks.
        self._jitter = random.Random(rule.seed if rule.seed is None else f"jitter {rule.seed}")

    def hits(self, call: OpenCall) -> bool:
        rule = self.rule
        # The callee's sidecar acts, but on a byte stream it cannot know who is calling.
        acts_here = not call.callee_has_sidecar or (
            call.protocol == "tcp" and rule.caller is not None
        )
        return (
            acts_here
            and not (self.spent or rule.point)
            and call.started < self.expires_at
            and rule.service == call.route.service
            and rule.operation in (None, call.operation)
            and rule.caller in (None, call.caller)
            and not (rule.kind == "abort" and call.protocol == "tcp")
            and not (rule.kind == "replace" and call.protocol != "http")
            and (rule.grpc_status is None or call.protocol == "grpc")
            and self._choices.random() * 100 < rule.percent
        )

    def draw_delay_s(self) -> float:
        jitter_ms = (self.rule.jitter_ms or 0) * self._jitter.uniform(-1, 1)
        return max(0.0, (self.rule.delay_ms or 0) + jitter_ms) / 1000


class Faults:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self.active: dict[str, ActiveRule] = {}
        self.matched: Counter[str] = Counter()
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

    def candidates(self, call: OpenCall) -> list[ActiveRule]:
        return [active for active in self.active.values() if active.hits(call)]

    async def apply(self, call: OpenCall, candidates: list[ActiveRule]) -> Rule | None:
        """Return the abort or reset that ends the call, if any, and set what else befalls it.

        Delays add up. Of the other faults, a call gets only the first.
        """
        ending = None
        for active in candidates:
            rule = active.rule
            is_taken = (ending or call.tampering) and rule.kind != "delay"
            if is_taken or not await self._has_room(active):
                continue
            if rule.kind not in _MAY_MISS:
                self.note_hit(call, rule)
            if rule.kind == "delay":
                call.delay_s += active.draw_delay_s()
            elif rule.kind in _ENDINGS:
                ending = rule
            else:
                call.tampering = active
        return ending

    def note_hit(self, call: OpenCall, rule: Rule) -> None:
        self.matched[rule.id] += 1
        call.faults += (rule.id,)

    def tampering_of(self, call: OpenCall, now: float) -> Rule | None:
        """Return the fault that is spoiling this response. It lets go when it ends."""
        active = call.tampering
        if active and active.rule.id in self.active and now < active.expires_at:
            return active.rule
        return None

    async def _has_room(self, active: ActiveRule) -> bool:
        limit = active.rule.max_count
        if limit is None:
            return True
        # Replicas share the count. Without Redis the call goes unharmed.
        place = await self._claim(active.rule)
        if place is not None and place >= limit:
            active.spent = True
        return place is not None and place <= limit


async def serve_delay(call: OpenCall) -> None:
    """Hold back the answer.

    Holding back the request would leave the server's connection idle, and a server with a short
    keep-alive would turn the delay into a close.
    """
    delay_s, call.delay_s = call.delay_s, 0.0
    if delay_s:
        # The loop's timers count whole milliseconds, and may fire up to one early.
        await asyncio.sleep(delay_s + 0.001)
