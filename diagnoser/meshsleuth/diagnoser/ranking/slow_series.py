"""Find the series of times that have become slow, and set aside those with an innocent reason."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import Enum

from meshsleuth.common.percentages import percent
from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.baselines.reads import Read
from meshsleuth.diagnoser.baselines.slowdowns import Slowdown, is_warm_up, slow_episode, slowdown
from meshsleuth.diagnoser.baselines.workloads import is_explained_by_workload, slow_statements
from meshsleuth.diagnoser.counts.histograms import GAP, OWN, TIMES, WORKLOAD, Series, calls_that
from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.episodes import (
    Counts,
    Episode,
    episodes_in,
    latest_episode,
    share_of,
)
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO
from meshsleuth.diagnoser.ranking.slow_reads import slow_read
from meshsleuth.diagnoser.ranking.wording import in_ms, time_of_day
from meshsleuth.diagnoser.transactions.assembly import Assembled

_THROUGHOUT = 0.75
"""With this share of a window's calls slow, there is no need to look for a shorter episode."""
_VERY_SLOW_MS, _POOLED_RATIO = 400, 25.0
_BURST_S, _PAUSE_MS = 2, 50
"""Judgements: a moment may straddle two seconds, and a busy machine often pauses this long."""
_MIN_SLICES_BESIDE_BURST = 3
"""With traffic in fewer other slices, the burst may be all that the window has seen."""
_STILL_CLEAR_RATIO = 6.0
"""Among comparable calls, an alarm must keep half the evidence that raised it."""


class Excuse(Enum):
    """Why a slowdown is only a hint. Each value is the sentence that says so."""

    MORE_WORK = "But the slow calls had more to do: their sizes, calls or targets differ."
    WARM_UP = "Its usual time rests on too few calls to raise an alarm."
    ONE_BURST = "But they all came at one moment, so one pause may have slowed them."


@dataclass(frozen=True)
class SlowSeries:
    series: Series
    slowdown: Slowdown
    stretch_s: tuple[float, float] | None = None
    """If only a part of the window was judged."""
    is_one_statement: bool = False
    excuse: Excuse | None = None
    episode: Episode | None = None
    read: Read | None = None
    """If only its calls were judged."""

    @property
    def weight(self) -> float:
        return float(self.slowdown.log_likelihood_ratio * self.slowdown.share**0.5)

    @property
    def counts(self) -> Counts:
        if self.read:
            return self.read.counts_above(self.slowdown.above_bucket)
        return share_of(self.series, self._is_slow)

    @property
    def callee(self) -> Operation:
        return self.series.service, self.series.operation

    def ends(self) -> set[str]:
        return {self.series.service, self.series.caller or self.series.service}

    def describe(self) -> str:
        series, found = self.series, self.slowdown
        callee, slow = f"{series.service} {series.operation}", in_ms(found.slow_ms)
        when, excuse = "", f" {self.excuse.value}" if self.excuse else ""
        if self.stretch_s:
            when = f" between {' and '.join(map(time_of_day, self.stretch_s))} UTC"
        which = " of one statement" if self.is_one_statement else ""
        calls = f"{percent(found.share)} of {found.calls:,} calls{which}{when}"
        if series.kind == GAP:
            return (
                f"{calls} from {series.caller} to {callee} lost {slow} on the way, in the network "
                f"or in a queue. They usually lose {in_ms(found.usual_ms)}.{excuse}"
            )
        how = ", not counting the time that it waited for other services"
        how = "" if self.is_one_statement else how
        return (
            f"{callee} took {slow} in {calls}{how}. "
            f"It usually takes {in_ms(found.usual_ms)}.{excuse}"
        )

    def shown_by(self, transaction: Assembled) -> list[Call]:
        if read := self.read:
            return calls_that(
                transaction, read.series, lambda one: read.includes(one) and self._is_slow(one[-1])
            )
        return calls_that(transaction, self.series, self._is_slow)

    def excused(self, excuse: Excuse) -> "SlowSeries":
        weak = replace(self.slowdown, alarming=False, log_likelihood_ratio=HINT_RATIO)
        return replace(self, slowdown=weak, excuse=excuse)

    def _is_slow(self, bucket: int) -> bool:
        return bucket > self.slowdown.above_bucket


def slow_series_in(evidence: Evidence) -> list[SlowSeries]:
    found = (_clearest(series, evidence) for series in evidence.profile if series.kind in TIMES)
    judged = [one for sign in found if sign and (one := _judged(sign, evidence))]
    judged = _with_services_that_are_slow_throughout(judged)
    # A large response also takes longer on its way.
    more_work_ms = {
        sign.callee: sign.slowdown.added_ms
        for sign in judged
        if sign.series.kind == OWN and sign.excuse is Excuse.MORE_WORK
    }
    return [
        sign.excused(Excuse.MORE_WORK)
        if sign.series.kind == GAP and sign.slowdown.added_ms <= more_work_ms.get(sign.callee, 0)
        else sign
        for sign in judged
    ]


def _with_services_that_are_slow_throughout(signs: list[SlowSeries]) -> list[SlowSeries]:
    """A very slow service answers so few calls that no one operation has enough for an alarm."""
    ratios: dict[str, float] = defaultdict(float)
    gross = [
        sign
        for sign in signs
        if sign.series.kind == OWN
        and not sign.excuse
        and sign.slowdown.added_ms >= _VERY_SLOW_MS
        and sign.slowdown.share >= 0.5
    ]
    for sign in gross:
        ratios[sign.series.service] += sign.slowdown.log_likelihood_ratio
    pooled = {sign.series for sign in gross if ratios[sign.series.service] >= _POOLED_RATIO}
    return [
        replace(sign, slowdown=replace(sign.slowdown, alarming=True))
        if sign.series in pooled
        else sign
        for sign in signs
    ]


def _clearest(series: Series, evidence: Evidence) -> SlowSeries | None:
    times = evidence.profile[series]
    if not (usual := evidence.baseline.get(series)):
        return None
    whole = slowdown(times, usual)
    is_plain = whole and whole.alarming and whole.share >= _THROUGHOUT
    if not is_plain and (
        found := slow_episode(lambda t: t.histograms.get(series, {}), times, evidence.slices, usual)
    ):
        return SlowSeries(series, *found)
    if series.kind == OWN and not (whole and whole.alarming):
        workload = series._replace(kind=WORKLOAD)
        sides = evidence.profile.get(workload), evidence.baseline.get(workload)
        if sides[0] and sides[1] and (one := next(slow_statements(sides[0], sides[1]), None)):
            return SlowSeries(series, one, is_one_statement=True)
        if slow := slow_read(workload, evidence):
            return SlowSeries(
                series, slow.slowdown, slow.stretch_s, is_one_statement=True, read=slow.read
            )
    return SlowSeries(series, whole) if whole and whole.log_likelihood_ratio >= HINT_RATIO else None


def _with_episode(sign: SlowSeries, evidence: Evidence) -> SlowSeries:
    """The figures and the times must be those of one stretch, if it was slow more than once."""
    slices, usual_share = evidence.slices, sign.slowdown.usual_share
    episode = latest_episode(slices, sign.counts, usual_share)
    if not (episode and sign.stretch_s and episode.start_s >= sign.stretch_s[1]):
        return replace(sign, episode=episode)
    if sign.read:
        later = sign.read.slowdown_in(evidence.during(sign.read.series, episode))
    else:
        later = slowdown(evidence.during(sign.series, episode), evidence.baseline[sign.series])
    if later and later.alarming:
        stretch_s = episode.start_s, episode.end_s
        return replace(sign, slowdown=later, stretch_s=stretch_s, episode=episode)
    end_s = sign.stretch_s[1]
    earlier = [one for one in episodes_in(slices, sign.counts, usual_share) if one.start_s < end_s]
    return replace(sign, episode=earlier[-1] if earlier else episode)


def _judged(sign: SlowSeries, evidence: Evidence) -> SlowSeries | None:
    sign = _with_episode(sign, evidence)
    series, found, episode = sign.series, sign.slowdown, sign.episode
    if episode and evidence.history:
        usual_then = evidence.usual_when_it_began(series, episode)
        since = slowdown(evidence.during(series, episode), usual_then)
        if not sign.is_one_statement and not (since and since.log_likelihood_ratio >= HINT_RATIO):
            return None
        if since and is_warm_up(since, usual_then):
            return sign.excused(Excuse.WARM_UP)
    if found.alarming and found.added_ms < _PAUSE_MS and _came_in_one_burst(series, evidence):
        return sign.excused(Excuse.ONE_BURST)
    if series.kind == OWN and found.alarming and not sign.is_one_statement and episode:
        workload = series._replace(kind=WORKLOAD)
        recent = evidence.profile.get(workload) if not sign.stretch_s else None
        recent = recent or evidence.during(workload, episode)
        usual = evidence.baseline.get(workload)
        if usual and is_explained_by_workload(recent, usual, _STILL_CLEAR_RATIO):
            return sign.excused(Excuse.MORE_WORK)
    return sign


def _came_in_one_burst(series: Series, evidence: Evidence) -> bool:
    """As the logins do when a load test starts all its users. Other calls went on for longer."""
    busy = [part for part in evidence.slices if part.tally.histograms]
    own = [part for part in busy if part.tally.histogram(series).total()]
    is_brief = bool(own) and own[-1].end_s - own[0].start_s <= _BURST_S
    return is_brief and len(busy) - len(own) >= _MIN_SLICES_BESIDE_BURST
