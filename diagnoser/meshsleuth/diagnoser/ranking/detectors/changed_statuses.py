"""Find operations that refuse calls which they used to serve: with a 4xx, a redirect or the like.

A refusal fails no call, and users cause some all the time. So it is a culprit only if nearly every
call is refused. A service that only passes on its callee's refusal is not suspected.
"""

from collections import Counter, defaultdict

from meshsleuth.common.percentages import percent
from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.baselines.statuses import is_refusal, refusals_in
from meshsleuth.diagnoser.counts.histograms import STATUS, Histogram, Series, Status, calls_that
from meshsleuth.diagnoser.counts.likelihood import rise_ratio
from meshsleuth.diagnoser.ranking.episodes import latest_episode, share_of
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import ALARM_RATIO, HINT_RATIO, Finding

_NEARLY_ALL, _USUAL_AT_MOST = 0.9, 0.5
_LEAST_CALLS = 10
"""Of a service. A test of a few bad requests in a row is no incident."""


def detect(evidence: Evidence) -> list[Finding]:
    found = [
        one for sides in evidence.series_of(STATUS) if (one := _finding(*sides, evidence=evidence))
    ]
    # A rate limit or a login refuses all operations, of which each may have few calls.
    gross: dict[object, list[Finding]] = defaultdict(list)
    for finding, is_gross in found:
        if is_gross:
            gross[finding.service, finding.cause].append(finding)
    for alike in gross.values():
        is_clear = sum(finding.log_likelihood_ratio for finding in alike) >= ALARM_RATIO
        if is_clear and sum(finding.harm for finding in alike) >= _LEAST_CALLS:
            for finding in alike:
                finding.role = "culprit"
    return [finding for finding, _ in found]


def _starts_here(status: Status) -> bool:
    return is_refusal(status) and not status[1]


def _finding(
    series: Series, recent: Histogram, usual: Histogram, evidence: Evidence
) -> tuple[Finding, bool] | None:
    if usual.total() < MIN_CALLS or not any(map(_starts_here, recent)):
        return None
    counts = share_of(series, _starts_here)
    episode = latest_episode(evidence.slices, counts, refusals_in(usual) / usual.total())
    if episode is None:
        return None
    hits, calls = episode.hits, episode.trials
    references = usual, evidence.usual_when_it_began(series, episode)
    ratio = min(rise_ratio(hits, calls, refusals_in(one), one.total()) for one in references)
    if ratio < HINT_RATIO:
        return None
    usual_share = refusals_in(usual) / usual.total()
    refused = Counter(
        {s[0]: n for s, n in evidence.during(series, episode).items() if _starts_here(s)}
    )
    status, times = refused.most_common(1)[0]
    component = evidence.question.component(series.service, series.operation)
    finding = Finding(
        component,
        "changed_status",
        "hint",
        f"{series.service} {series.operation} answered {status} to {times:,} of {calls:,.0f} "
        f"calls. It usually refuses {percent(usual_share) if usual_share else 'none'}.",
        harm=hits - usual_share * calls,
        log_likelihood_ratio=ratio,
        headline=f"it answers {status}",
        facts=[Fact(kind="response", text=f"status {status}", count=times)],
        shown_by=lambda transaction: calls_that(transaction, series, _starts_here),
        shows_in_passes=True,
        episode=episode,
        counts=counts,
        cause=("status", status),
    )
    return finding, hits >= _NEARLY_ALL * calls and usual_share <= _USUAL_AT_MOST
