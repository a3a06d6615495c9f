"""Blame calls that are still open, far beyond their usual time, on the end of their chain.

Each sidecar reports what its stalled requests wait for. If that callee's sidecar reports the same
calls, it knows better whether they wait there or further down.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.finding import By, Suspect, at_level, in_ms, score_of

_EVIDENCE_OF_A_CALL = 12.0
"""One stalled call weighs as much as a slowdown that just raises an alarm."""


class ReportedStall(NamedTuple):
    reporter: str
    """The service whose sidecar reports it."""
    stall: Stall


def deepest(reports: Sequence[ReportedStall]) -> list[Stall]:
    explained = {(reporter, stall.request) for reporter, stall in reports}
    return [
        stall
        for reporter, stall in reports
        if stall.service == reporter or (stall.service, stall.operation) not in explained
    ]


def stall_suspects(reports: Sequence[ReportedStall], by: By) -> list[Suspect]:
    places: dict[Component, list[Stall]] = defaultdict(list)
    for stall in deepest([report for report in reports if report.stall.usual_ms is not None]):
        places[at_level(by, stall.service, stall.operation)].append(stall)
    suspects = []
    for component, stalls in places.items():
        usual_ms = max(stall.usual_ms or 0 for stall in stalls)
        why = f"{describe(stalls)}, where {in_ms(usual_ms)} is usual."
        score = score_of(_EVIDENCE_OF_A_CALL * sum(stall.calls for stall in stalls))
        # An open call is in no stored transaction yet, so there is no example.
        suspects.append(Suspect(component, "stalled", "culprit", score, why, lambda _: False))
    return suspects


def describe(stalls: Sequence[Stall]) -> str:
    calls, longest_s = sum(s.calls for s in stalls), max(s.longest_s for s in stalls)
    if calls == 1:
        return f"1 call has been waiting for its answer for {longest_s:.0f} s"
    return f"{calls:,} calls have been waiting for their answers for up to {longest_s:.0f} s"
