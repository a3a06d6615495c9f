"""Tell the change in a log that is a cause from the one that is a reaction.

A service that gets a bad answer logs errors or other lines, and so may each caller above it. So of
the changes that come together, the deepest is the cause, if it is clear and about as frequent.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import chain

from meshsleuth.diagnoser.counts.histograms import PATH
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.wording import time_of_day

LOG_SYMPTOMS = ("log_errors", "changed_logs")
LEAST_RATIO = 4.0
"""Twice that of other hints, since an operation has many lines, and each is a try."""
CLEAR_RATIO = 6.0
_SIGNS = (*LOG_SYMPTOMS, "early_return")
_HARMS = ("failures", "changed_status")
_LEAST_SHARE = 0.25
"""Of an effect's cases, those that its cause must have. One bad answer may be logged many times."""
_SAME_START_S, _SAME_START_SHARE = 10.0, 0.5


class Callers:
    """Who calls an operation, at any distance."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._above = cache(self._all_above)

    @cached_property
    def _direct(self) -> dict[Component, set[Component]]:
        direct: dict[Component, set[Component]] = defaultdict(set)
        for series, paths in chain(self._evidence.profile.items(), self._evidence.baseline.items()):
            if series.kind == PATH:
                for callee in chain.from_iterable(paths):
                    direct[callee].add((series.service, series.operation))
        # A request that always fails has no path.
        for edge in self._evidence.tally.edges():
            known = direct[edge.service, edge.operation]
            if edge.caller and all(edge.caller != service for service, _ in known):
                known.add((edge.caller, None))
        for (service, _), known in list(direct.items()):
            direct[service, None] |= known
        return direct

    def _all_above(self, callee: Component) -> set[Component]:
        found: set[Component] = set()
        pending = [callee]
        while pending:
            pending += (new := self._direct[pending.pop()] - found)
            found |= new
        return found

    def is_above(self, caller: Component, callee: Component) -> bool:
        return any(
            service == caller[0] != callee[0]
            and (operation == caller[1] or None in (operation, caller[1]))
            for service, operation in self._above(callee)
        )


def relate(finding: Finding, place: Component, callers: Callers, *, is_clear: bool) -> None:
    """Say what it is the effect of, and if it is clear, what it is the cause of.

    `place` has its operation, if the lines are known to be written within that one's requests.
    """
    finding.follows_from = partial(_follows_from, finding, place, callers)
    # What is logged outside of requests may be about a caller that died, as a broken pipe is.
    symptoms = () if not is_clear else (*_SIGNS, *_HARMS) if place[1] else _SIGNS
    finding.accounts_for = accounting_for(finding, place, callers, symptoms)


def accounting_for(
    finding: Finding, place: Component, callers: Callers, symptoms: Sequence[str]
) -> Callable[[Finding], bool]:
    """Return its `accounts_for`, which takes in these symptoms of its callers."""
    return partial(_accounts_for, finding, place, callers, symptoms)


def _follows_from(finding: Finding, place: Component, callers: Callers, other: Finding) -> bool:
    if other.symptom in _SIGNS:
        # Any of these may be the deepest, whichever of their detectors comes first.
        return other.accounts_for is not None and other.accounts_for(finding)
    if other.role != "culprit":
        return False
    if other.service == place[0]:
        return other.component[1] in (None, place[1]) or place[1] is None
    is_enough = _is_enough(other, finding) and other.harm >= _LEAST_SHARE * finding.harm
    return is_enough and callers.is_above(place, other.component)


def _accounts_for(
    finding: Finding, place: Component, callers: Callers, symptoms: Sequence[str], other: Finding
) -> bool:
    if other.service == place[0]:
        # An error line is also one of its request's lines.
        is_same_place = other.component[1] in (None, finding.component[1])
        return is_same_place and (finding.symptom, other.symptom) == LOG_SYMPTOMS
    return (
        other.symptom in symptoms
        and callers.is_above(other.component, place)
        and _is_enough(finding, other)
        and (other.symptom in _SIGNS or _began_together(finding, other))
    )


def when(episode: Episode | None, trials_in_all: float) -> str:
    """Say that the figures are of a part of the window, if they are."""
    if not episode or episode.trials >= trials_in_all:
        return ""
    return f" between {time_of_day(episode.start_s)} and {time_of_day(episode.end_s)} UTC"


def _is_enough(cause: Finding, effect: Finding) -> bool:
    return _cases(cause) >= _LEAST_SHARE * _cases(effect)


def _cases(finding: Finding) -> float:
    return max(finding.harm, finding.failures, finding.episode.hits if finding.episode else 0)


def _began_together(cause: Finding, effect: Finding) -> bool:
    """Lines that a harmless deploy changed some minutes ago explain no failure that begins now."""
    if not (cause.episode and effect.episode):
        return False
    lasted_s = effect.episode.end_s - effect.episode.start_s
    apart_s = abs(cause.episode.start_s - effect.episode.start_s)
    return apart_s <= max(_SAME_START_S, _SAME_START_SHARE * lasted_s)
