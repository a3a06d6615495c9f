"""Find operations whose requests no longer log their usual lines, or log others in their place.

A swallowed exception or a wrong early `return` fails nothing, but it skips the lines after it. A
deploy that rewords a line looks much the same. So this is a hint, unless a caller fails with it, or
most requests now stop in the middle of their usual lines.
"""

from collections import Counter
from collections.abc import Sequence

from meshsleuth.common.percentages import percent
from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.baselines.log_lines import PairChange, pair_changes, requests_in
from meshsleuth.diagnoser.counts.histograms import Histogram, Series
from meshsleuth.diagnoser.counts.logs import LINES, REQUEST_EDGE
from meshsleuth.diagnoser.counts.tallies import Tally
from meshsleuth.diagnoser.ranking.attribution.log_causes import (
    CLEAR_RATIO,
    LEAST_RATIO,
    Callers,
    relate,
    when,
)
from meshsleuth.diagnoser.ranking.episodes import latest_episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import ALARM_RATIO, Finding
from meshsleuth.diagnoser.transactions.assembly import Assembled

_MAX_FACTS = 3
_NEARLY_ALL = 0.9
_GROSS_SHARE, _GROSS_LINES = 0.5, 2
"""Half of the requests lack their last lines. A deploy may well have dropped only one."""


def detect(evidence: Evidence) -> list[Finding]:
    findings, callers = [], Callers(evidence)
    for series, recent, usual in evidence.series_of(LINES):
        changes = pair_changes(recent, usual)
        if changes := [one for one in changes if one.log_likelihood_ratio >= LEAST_RATIO]:
            findings.append(finding := _finding(evidence, series, changes))
            is_clear = any(c.is_novel and c.log_likelihood_ratio >= CLEAR_RATIO for c in changes)
            relate(finding, (series.service, series.operation), callers, is_clear=is_clear)
    return findings


def _finding(evidence: Evidence, series: Series, changes: Sequence[PairChange]) -> Finding:
    clearest, name = changes[0], f"{series.service} {series.operation}"
    recent, usual = evidence.profile[series], evidence.baseline[series]

    def counts(tally: Tally) -> tuple[int, int]:
        return clearest.counts_in(tally.histogram(series))

    episode = latest_episode(evidence.slices, counts, clearest.usual_share)
    hits, requests = (episode.hits, episode.trials) if episode else clearest.counts_in(recent)
    during = evidence.during(series, episode) if episode else recent
    is_gross = clearest.log_likelihood_ratio >= ALARM_RATIO and _stops_short(changes, during, usual)
    described = {_describe(change, during, usual): change.hits for change in changes}

    def shown_by(transaction: Assembled) -> list[Call]:
        """A call does not keep its lines, so it is an example only if hardly any call is not."""
        if not episode or hits < _NEARLY_ALL * requests:
            return []
        calls = (
            transaction.calls.values()
            if episode.start_s <= transaction.at_s <= episode.end_s
            else ()
        )
        return [call for call in calls if (call.service, call.operation) == series[1:3]]

    return Finding(
        evidence.question.component(series.service, series.operation),
        "changed_logs",
        "culprit" if is_gross else "hint",
        f"{name} no longer logs as usual, in {hits:,.0f} of {requests:,.0f} requests"
        f"{when(episode, requests_in(recent))}, where {percent(clearest.usual_share)} is usual. "
        f"{next(iter(described))}",
        log_likelihood_ratio=clearest.log_likelihood_ratio,
        headline="its log lines have changed",
        facts=[Fact(kind="log", text=text, count=n) for text, n in described.items()][:_MAX_FACTS],
        shown_by=shown_by,
        shows_in_passes=True,
        episode=episode,
        counts=counts,
        cause="changed_logs",
    )


def _shares(pairs: Histogram) -> dict[str, float]:
    """Of the requests, about how many have each line."""
    lines: Counter[str] = Counter()
    for (first, _), count in pairs.items():
        lines[first] += count
    return {line: min(1.0, count / max(1, lines[REQUEST_EDGE])) for line, count in lines.items()}


def _stops_short(changes: Sequence[PairChange], recent: Histogram, usual: Histogram) -> bool:
    """Silence is no such thing, nor are lines that go from the middle: a log's level does that."""
    now, before = _shares(recent), _shares(usual)
    gone = {line for line, share in before.items() if share - now.get(line, 0) >= _GROSS_SHARE}
    new = [change for change in changes if change.is_novel and not change.is_missing]
    return (
        len(gone) >= _GROSS_LINES
        and bool(new)
        and all(first and first in before and not second for (first, second), *_ in new)
    )


def _describe(change: PairChange, recent: Histogram, usual: Histogram) -> str:
    now, before = _shares(recent), _shares(usual)
    first, second = change.pair
    for line in filter(None, (second, first)):
        if change.is_missing and now.get(line, 0) <= before[line] / 2:
            return f'The usual line "{line}" is missing.'
        if not change.is_missing and before.get(line, 0) <= now.get(line, 0) / 2:
            return f'The line "{line}" is {"far commoner" if line in before else "new"}.'
    adverb = "no longer" if change.is_missing else "now"
    if first and first == second:
        return f'It {adverb} logs "{first}" twice in a row.'
    if first and second:
        return f'After "{first}", it {adverb} logs "{second}".'
    if first or second:
        return f'Its {"last" if first else "first"} line is {adverb} "{first or second}".'
    return f"It {adverb} logs nothing."
