"""One JVM: its metrics, and its agent if it has one."""

import math
import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from meshsleuth.contracts.faults.delay import Delay
from meshsleuth.contracts.injection_points import Listing, Point
from meshsleuth.contracts.metrics.measurements import JvmMeasurements
from meshsleuth.sidecar.faults.active_rules import ActiveRule
from meshsleuth.sidecar.java.channel import Channel, Line
from meshsleuth.sidecar.java.counters import Figures
from meshsleuth.sidecar.procfs.rates import Rates

_THROW = _UNLIMITED = -1


class Jvm:
    def __init__(self, matched: Counter[str]) -> None:
        """Its agent's hits are added to `matched`."""
        self._matched = matched
        self._hits: dict[str, int] = {}
        self._told = Figures({}, {})
        self._told_at_s = 0.0
        # The agent and the counter file count collections differently, so each has its own rates.
        self._told_rates, self._read_rates = Rates(), Rates()
        self.agent: Channel | None = None
        self.rule_ids: set[str] = set()
        """The rules that its agent has confirmed."""

    def connect(self, agent: Channel) -> None:
        self.agent = agent
        # An earlier sidecar has reported these, and the agent's counts go on from there.
        self._hits = _hits_in(agent.last_reply())

    def close(self) -> None:
        if self.agent:
            self.agent.close()

    async def exchange(
        self, rules: Sequence[ActiveRule], *, listing: bool = False
    ) -> Listing | None:
        """Hand the agent its rules, and take what it has to tell."""
        assert self.agent
        now = time.monotonic()
        lines = [_rule_line(active, now) for active in rules]
        reply = await self.agent.ask([*lines, ("list",)] if listing else lines)
        if reply is None:
            self._told = Figures({}, {})
            return None
        self.rule_ids = {active.rule.id for active in rules}
        self._count(_hits_in(reply))
        return self._take(reply)

    def _count(self, hits_by_rule: dict[str, int]) -> None:
        for rule_id, hits in hits_by_rule.items():
            before = self._hits.get(rule_id, 0)
            # A rule that was lifted and handed over again counts from zero.
            if new := hits - before if hits >= before else hits:
                self._matched[rule_id] += new
        self._hits = hits_by_rule

    def _take(self, reply: list[Line]) -> Listing:
        listing, self._told = Listing([], {}), Figures({}, {})
        self._told_at_s = time.monotonic()
        for line in reply:
            with suppress(ValueError):
                match line:
                    case ["level", name, value] if math.isfinite(float(value)):
                        self._told.levels[name] = float(value)
                    case ["total", name, value] if math.isfinite(float(value)):
                        self._told.totals[name] = float(value)
                    case ["point", name, reached, injected, problem]:
                        listing.points.append(Point(name, int(reached), int(injected), problem))
                    case ["skipped", name, reason]:
                        listing.skipped[name] = reason
        return listing

    def figures(self, measured: JvmMeasurements, at_s: float) -> dict[str, float]:
        """Return its levels, and how fast its totals rise each second."""
        read = measured.levels | self._read_rates.per_second(measured.totals, at_s)
        levels, totals = self._told
        return read | levels | self._told_rates.per_second(totals, self._told_at_s)

    def forget_totals(self) -> None:
        self._told_rates, self._read_rates = Rates(), Rates()


def _hits_in(reply: list[Line]) -> dict[str, int]:
    hits = {}
    for line in reply:
        match line:
            case ["hits", rule_id, count]:
                with suppress(ValueError):
                    hits[rule_id] = max(0, int(count))
    return hits


def _rule_line(active: ActiveRule, now: float) -> tuple[object, ...]:
    rule, fault = active.rule, active.rule.fault
    pause_ms = (fault.delay_ms, fault.jitter_ms or 0) if isinstance(fault, Delay) else (_THROW, 0)
    return (
        *("rule", rule.id, rule.point, max(0, int(1000 * (active.expires_at - now)))),
        *(rule.percent / 100, rule.max_count or _UNLIMITED),
        *pause_ms,
        random.getrandbits(63) if rule.seed is None else rule.seed,
    )
