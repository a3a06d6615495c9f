"""Blame calls that are still open, far beyond their usual time, on the end of their chain.

Each sidecar reports what its stalled requests wait for. If that callee's sidecar reports the same
calls, it knows better whether they wait there or further down.
"""

from collections import defaultdict

from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.diagnoser.control.fleet import deepest_stalls
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.wording import describe_waits, in_ms, name_of

_RATIO_OF_A_CALL = 12.0
"""One stalled call weighs as much as a slowdown that just raises an alarm."""


def detect(evidence: Evidence) -> list[Finding]:
    judged = [report for report in evidence.stalls if report.stall.usual_ms is not None]
    places: dict[Component, list[Stall]] = defaultdict(list)
    for stall in deepest_stalls(judged):
        places[evidence.question.component(stall.service, stall.operation)].append(stall)
    findings = []
    for component, stalls in places.items():
        usual_ms = max(stall.usual_ms or 0 for stall in stalls)
        why = f"{describe_waits(stalls, name_of(component))}. It usually takes {in_ms(usual_ms)}."
        ratio = _RATIO_OF_A_CALL * sum(stall.calls for stall in stalls)
        # An open call is in no stored transaction yet, so there is no example.
        findings.append(
            Finding(
                component,
                "stalled",
                "culprit",
                why,
                log_likelihood_ratio=ratio,
                headline="its calls get no answer",
            )
        )
    return findings
