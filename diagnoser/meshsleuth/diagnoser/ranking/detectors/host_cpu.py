"""Notice a host that is short of CPU, which slows every service and is the fault of none.

With n tasks waiting for each core, work takes about n + 1 times as long, and each wake-up comes
late. A slowdown within that is excused. A longer one is not, and nor is that of a service which
itself takes much of the CPU.
"""

from collections.abc import Iterable

from meshsleuth.contracts.api.ranking import Role
from meshsleuth.diagnoser.counts.histograms import Series
from meshsleuth.diagnoser.counts.saturation import HOST_CPU, seconds_with
from meshsleuth.diagnoser.counts.tallies import Slice
from meshsleuth.diagnoser.ranking.episodes import latest_spell
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HOST, Finding

_SATURATED, _WORTH_TELLING = 0.5, 2.0
"""Waiting tasks for each core. The lower figure is told only if it explains a slowdown."""
_TIMES_USUAL, _LATE_WAKE_UPS_MS = 2, 40
_HOG_PER_CENT = 40
_BEFORE_S = 60


def detect(evidence: Evidence) -> list[Finding]:
    own = [series for series in evidence.profile if series.kind == HOST_CPU]
    spell = latest_spell(evidence.slices, seconds_with(own, lambda v: v[0] >= 10 * _SATURATED))
    if spell is None:
        return []
    waiting = _waiting(own, evidence.slices_of(spell))
    hogs = {
        series.service: share
        for series in own
        if (share := _mean(evidence.during(series, spell).items(), 2, spell.trials))
        >= _HOG_PER_CENT
    }

    def is_effect(other: Finding) -> bool:
        if other.symptom != "slow" or not other.episode or other.service in hogs:
            return False
        start_s = other.episode.start_s
        before = [p for p in evidence.slices if start_s - _BEFORE_S <= p.start_s < start_s - 1]
        now = _waiting(own, evidence.slices_of(other.episode))
        # Times were learned under the earlier load, so only a rise in it explains anything.
        rise = now - min(_waiting(own, before), _waiting(own, before[:10]))
        return other.added_ms <= rise * (_TIMES_USUAL * other.usual_ms + _LATE_WAKE_UPS_MS)

    users = "".join(f" {name} uses {share:.0f}% of it." for name, share in sorted(hogs.items()))
    why = (
        f"The host {'was' if spell.has_ended else 'is'} saturated: it is short of CPU, with "
        f"{waiting:.1f} tasks waiting for each core, which slows every service.{users}"
    )
    is_worth_telling = waiting >= _WORTH_TELLING and not spell.has_ended
    role: Role = "culprit" if is_worth_telling else "hint"
    return [Finding(HOST, "slow", role, why, accounts_for=is_effect)]


def _waiting(own: list[Series], slices: list[Slice]) -> float:
    """Every sidecar reports the same host, and the one with the most readings is taken."""
    seconds = sum(part.end_s - part.start_s for part in slices)
    tenths = (
        _mean(
            (item for part in slices for item in part.tally.histogram(series).items()), 0, seconds
        )
        for series in own
    )
    return max(tenths, default=0.0) / 10


def _mean(readings: Iterable[tuple[tuple[int, ...], int]], place: int, seconds: float) -> float:
    return sum(reading[place] * count for reading, count in readings) / max(1.0, seconds)
