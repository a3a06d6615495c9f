"""Blame calls that are still open, far beyond their usual time, on the end of their chain.

Each sidecar reports what its stalled requests wait for. If that callee's sidecar reports the same
calls, it knows better whether they wait there or further down.
"""

from collections import defaultdict

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.diagnoser.control.fleet import deepest_stalls
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding, harm_of_stall
from meshsleuth.diagnoser.ranking.wording import describe_waits, in_ms, name_of


def detect(evidence: Evidence) -> list[Finding]:
    judged = [report for report in evidence.stalls if report.stall.usual_ms is not None]
    places: dict[Component, list[Stall]] = defaultdict(list)
    for stall in deepest_stalls(judged):
        places[evidence.question.component(stall.service, stall.operation)].append(stall)
    return [_finding(component, stalls, evidence) for component, stalls in places.items()]


def _finding(component: Component, stalls: list[Stall], evidence: Evidence) -> Finding:
    usual_ms = max(stall.usual_ms or 0 for stall in stalls)
    calls, longest_s = sum(s.calls for s in stalls), max(s.longest_s for s in stalls)
    # Requests that wait for a worker behind these stall too, in the service that sent them.
    callers = {report.reporter for report in evidence.stalls if report.stall in stalls}
    callers.discard(component[0])
    end_s = evidence.bounds_s[1]
    # An open call is in no stored transaction yet, so there is no example.
    return Finding(
        component,
        "stalled",
        "culprit",
        f"{describe_waits(stalls, name_of(component))}. It usually takes {in_ms(usual_ms)}.",
        harm=sum(harm_of_stall(stall.calls, stall.longest_s) for stall in stalls),
        usual_ms=usual_ms,
        added_ms=longest_s * 1000,
        headline="its calls get no answer",
        facts=[Fact(kind="statement", text=s.statement) for s in stalls if s.statement],
        episode=Episode(min(evidence.now_s - longest_s, end_s) // 1, end_s, calls, calls),
        instances=sorted({instance for stall in stalls for instance in stall.instances}),
        cause="stalled",
        accounts_for=lambda other: other.service in callers and other.symptom == "stalled",
    )
