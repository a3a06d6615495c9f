"""Find services whose container has exited, and give them the harm that follows.

Calls to such a service mostly fail at once. But its name no longer resolves, and its address may
drop packets, so its callers can also hang for seconds with no call to show for it.
"""

from meshsleuth.contracts.fleet.events import Event
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO, Finding

_TIME_OUT_MS = 1000
"""A look-up or a connect is tried again after this at the soonest."""
_SHUTDOWN_S = 12
"""A service may fail calls while it shuts down, for which Docker gives it 10 s."""


def detect(evidence: Evidence) -> list[Finding]:
    start_s, end_s = evidence.bounds_s
    outages: dict[str, tuple[Event, float | None]] = {}
    for event in evidence.events:
        exit_, back_s = outages.get(event.service, (None, None))
        if event.kind == "exited":
            outages[event.service] = event, None
        elif exit_ and not back_s and event.kind in ("restarted", "deployed", "scaled"):
            outages[event.service] = exit_, event.at_s
    return [
        _finding(exit_, back_s, evidence)
        for exit_, back_s in outages.values()
        if (back_s or end_s) >= start_s
    ]


def _finding(exit_: Event, back_s: float | None, evidence: Evidence) -> Finding:
    service = exit_.service
    edges = [edge for edge in evidence.tally.edges() if edge.service == service]
    callers = {edge.caller for edge in edges if edge.result != "background"} - {service}

    def is_effect(other: Finding) -> bool:
        began_s = other.episode.start_s if other.episode else exit_.at_s
        if began_s < exit_.at_s - _SHUTDOWN_S or other.role != "culprit":
            return False
        if other.service == service:
            # A failure that ends with the container may be what it died of, and keeps its row.
            if other.episode and other.episode.end_s <= exit_.at_s + 1:
                return False
            return other.is_unanswered or (
                other.symptom == "failures" and began_s <= exit_.at_s + 2
            )
        is_hanging = other.is_about_waiting and other.added_ms >= _TIME_OUT_MS
        return (
            is_hanging and other.service in callers and not _is_answering(service, other, evidence)
        )

    return Finding(
        (service, None),
        "failures",
        "hint",
        f"{exit_.instance} {exit_.text}.",
        log_likelihood_ratio=HINT_RATIO,
        headline="its container has exited",
        episode=Episode(exit_.at_s // 1, back_s or evidence.bounds_s[1], 1, 1, back_s is not None),
        instances=[exit_.instance],
        accounts_for=is_effect,
    )


def _is_answering(service: str, hang: Finding, evidence: Evidence) -> bool:
    """Another replica may carry on, and then the caller has a trouble of its own."""
    slices = evidence.slices_of(hang.episode)[1:] if hang.episode else []
    edges = [edge for part in slices for edge in part.tally.edges() if edge.service == service]
    passed, failed = (sum(e.calls for e in edges if e.result == one) for one in ("pass", "fail"))
    return passed > 0 and not failed
