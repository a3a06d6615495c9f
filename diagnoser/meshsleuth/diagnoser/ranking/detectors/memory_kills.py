"""Find services that had a process killed for lack of memory.

If that was only a worker, the container runs on, and all that its callers see is a closed
connection.
"""

from collections import defaultdict

from meshsleuth.contracts.fleet.events import Event
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.wording import in_words

_OVER_AFTER_S = 15


def detect(evidence: Evidence) -> list[Finding]:
    kills: dict[str, list[Event]] = defaultdict(list)
    for event in evidence.events:
        if event.kind == "memory_kill" and event.at_s >= evidence.bounds_s[0]:
            kills[event.service].append(event)
    return [_finding(service, own, evidence.bounds_s[1]) for service, own in kills.items()]


def _finding(service: str, kills: list[Event], end_s: float) -> Finding:
    last = kills[-1]
    has_ended = end_s - last.at_s > _OVER_AFTER_S
    # The engine does not say how many processes an event stands for.
    again = f", again and again for {in_words(last.at_s - kills[0].at_s)}" if kills[1:] else ""
    return Finding(
        (service, None),
        "failures",
        "culprit",
        f"{service} {last.text}{again}.",
        harm=len(kills),
        headline="it runs out of memory",
        episode=Episode(kills[0].at_s // 1, last.at_s, len(kills), len(kills), has_ended),
        instances=sorted({kill.instance for kill in kills}),
        accounts_for=lambda other: other.service == service and other.is_about_waiting,
    )
