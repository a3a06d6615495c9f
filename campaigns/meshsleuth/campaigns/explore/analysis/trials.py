"""One fault at one call, tried on several transactions until they agree."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from meshsleuth.campaigns.explore.analysis.breakers import Edge
from meshsleuth.campaigns.explore.analysis.call_sites import CallSite, CallSites, Place
from meshsleuth.campaigns.explore.analysis.call_trees import CallTree, Name
from meshsleuth.campaigns.explore.analysis.observations import Observation
from meshsleuth.contracts.api.exploration import TrialKind
from meshsleuth.contracts.protocols.base import errors_of
from meshsleuth.contracts.protocols.registry import PROTOCOLS

REPEATS = 2
"""So many transactions must agree."""
MAX_TRANSACTIONS = 8
"""Of one trial, with one workload. If they still do not agree, the trial is left open."""
_MAX_MISSES = 150
_IMMUNE_AFTER = 2


@dataclass(eq=False)
class Trial:
    entry: Name
    place: Place
    kind: TrialKind
    sites: CallSites
    """Those that hold its call."""
    after: Trial | None = None
    """The fault that brings out its call, which is then a fallback call."""
    hit: dict[str, CallTree] = field(default_factory=dict)
    """The transactions in which the fault has hit."""
    observations: list[Observation] = field(default_factory=list)
    """Those of them that nothing else has disturbed."""
    borrowed: list[Observation] = field(default_factory=list)
    """Of the same fault on the same call, under other entry operations."""
    brought_out: CallSites = field(default_factory=CallSites)
    """The calls of the transactions that it has hit."""
    misses: int = 0
    """Chosen transactions that did not make the call, since the last that did."""
    passed_unhit: int = 0

    @property
    def site(self) -> CallSite:
        return self.sites.by_path[self.place.path]

    @property
    def callee(self) -> Name:
        return self.place.path[-1]

    @property
    def edges(self) -> list[Edge]:
        services = [self.entry.service, *(name.service for name in self.place.path)]
        return [Edge(*pair) for pair in pairwise(services)]

    @property
    def caller(self) -> str:
        return self.edges[-1].caller

    @property
    def earlier(self) -> list[Trial]:
        return [*self.after.earlier, self.after] if self.after else []

    @property
    def holds(self) -> int:
        """How many of its faults are hangs."""
        return sum(one.kind == "hang" for one in (*self.earlier, self))

    @property
    def share(self) -> float:
        """Of its entry operation's transactions, those that it should hit."""
        own = self.sites.share_of(self.place.path)
        occurrences = self.site.occurrences
        if (number := self.place.numbers[-1]) in occurrences:
            own *= occurrences[number].count / occurrences[min(occurrences)].count
        return max(0.01, own * (self.after.share if self.after else 1))

    def agreeing(self) -> list[Observation]:
        """Return the observations that decide the trial, or none while it is open."""
        trusted = [one for one in self.observations if one.is_trusted]
        if not trusted:
            return []
        outcome, count = Counter(one.outcome for one in trusted).most_common(1)[0]
        agreeing = [one for one in trusted if one.outcome == outcome]
        repeats = count + any(_is_repeat(other, agreeing[0]) for other in self.borrowed)
        return agreeing if repeats >= REPEATS and count >= 2 * (len(trusted) - count) else []

    @property
    def is_given_up(self) -> bool:
        missed_enough = self.misses > min(_MAX_MISSES, 8 / self.share)
        return missed_enough or len(self.hit) >= MAX_TRANSACTIONS

    @property
    def needs_quiet(self) -> bool:
        """Its transactions keep sharing a service with others, whose calls carry no ids."""
        contested = sum(not one.is_trusted for one in self.observations)
        return contested >= (1 if self.holds else 3) and not self.agreeing()

    def begin_again(self) -> None:
        """Forget what a busier workload has left in doubt."""
        trusted = {one.transaction for one in self.observations if one.is_trusted}
        self.hit = {key: tree for key, tree in self.hit.items() if tree.view.id in trusted}
        self.observations = [one for one in self.observations if one.is_trusted]
        self.misses = 0

    def transactions_to_choose(self) -> int:
        wanted = 1 if self.holds or self.observations else REPEATS
        return min(50, math.ceil(wanted / self.share - 0.25))

    def fault(self, hold_s: float) -> dict[str, Any]:
        """Return its fields for the API."""
        *via, last = _steps(self.place)
        earlier = [{"kind": one.fault_kind, "path": _steps(one.place)} for one in self.earlier]
        return {
            "kind": self.fault_kind,
            **last,
            "retries": True if last["nth"] else None,
            "entry": " ".join(self.entry),
            "via": via,
            "after": earlier,
            "within_s": hold_s,
        }

    @property
    def fault_kind(self) -> str:
        if self.kind != "error":
            return "hang" if self.kind == "hang" else "lose_reply"
        # Some calls can get no error, such as a byte stream's. A reset is how those fail.
        protocol = PROTOCOLS.get(self.site.example.protocol or "")
        has_error = protocol and "unavailable" in errors_of(protocol, self.callee.operation)
        return "abort" if has_error and self.passed_unhit < _IMMUNE_AFTER else "reset"


def kinds_for(site: CallSite) -> Sequence[TrialKind]:
    if site.example.one_way:
        return ("error",)
    return ("error", "lost_reply") if site.example.blocking else ("error", "lost_reply", "hang")


def _steps(place: Place) -> list[dict[str, Any]]:
    return [{**name._asdict(), "nth": nth} for name, nth in zip(*place, strict=True)]


def _is_repeat(one: Observation, other: Observation) -> bool:
    """A hang takes long, and how a caller waits is the same whichever request it serves."""
    waits_alike = math.isclose(one.timeout_s or 0, other.timeout_s or 0, rel_tol=0.25)
    return one.is_trusted and waits_alike and one.findings == other.findings
