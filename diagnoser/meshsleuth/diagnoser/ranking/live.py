"""Gather from Redis what a ranking needs, and make it."""

import asyncio
from collections.abc import Sequence

from redis.asyncio import Redis

from meshsleuth.contracts.api.ranking import Ranking
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.baselines.store import read_history
from meshsleuth.diagnoser.control.fleet import Fleet, ReportedStall, deepest_stalls, read_fleet
from meshsleuth.diagnoser.counts.histograms import OWN, Series
from meshsleuth.diagnoser.counts.tallies import Slice, Tally, profile_of
from meshsleuth.diagnoser.ranking.answer.report import Diagnosis
from meshsleuth.diagnoser.ranking.answer.status import BlindSpots
from meshsleuth.diagnoser.ranking.detectors.backlogs import has_a_grown_queue
from meshsleuth.diagnoser.ranking.episodes import (
    Counts,
    WithoutHistograms,
    end_by_the_second,
    episodes_in,
    start_by_the_second,
)
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.sampling import evenly, some_of_each
from meshsleuth.diagnoser.storage.events import read_events
from meshsleuth.diagnoser.storage.kept_transactions import IndexEntry, read_index, read_transactions
from meshsleuth.diagnoser.storage.windows import Window, read_slices, read_window
from meshsleuth.diagnoser.transactions.assembly import Assembled

_ENTRIES_PER_PARTITION = 500
_PASSES_PER_SUSPECT = 150
_SUSPECTS_WITH_PASSES = 5
_SUSPECTS_WITH_EXACT_STARTS = 3
_SAME_INCIDENT_S, _STRAY_HITS = 60, 2
_LOOK_BACK_S, _LOOK_AHEAD_S = 3600, 30
"""These bound what one ranking reads from Redis. A call fails at its deadline of 30 s."""


async def diagnose_window(
    redis: Redis,
    window: Window,
    chosen_baseline: Window | None,
    question: Question,
    pending: str | None = None,
) -> Ranking:
    """`pending` says what of the window has not been counted yet."""
    fleet, now_s = await read_fleet(redis), await store.now_s(redis)
    evidence = await _evidence(redis, window, chosen_baseline, question, fleet, now_s)
    diagnosis = await asyncio.to_thread(Diagnosis, evidence)
    leading = diagnosis.suspects[:_SUSPECTS_WITH_EXACT_STARTS]
    culprits = [suspect for suspect in leading if suspect.finding.role == "culprit"]
    earlier = []
    older = [suspect.finding for suspect in culprits if _may_be_older(suspect.finding)]
    if older and not window.stretch:
        bounds_s = window.start_s - _LOOK_BACK_S, window.start_s
        histograms = not all(isinstance(finding.counts, WithoutHistograms) for finding in older)
        earlier = await read_slices(redis, *bounds_s, now_s, histograms=histograms)
    for suspect in culprits:
        suspect.since_s = await _exact_start(redis, suspect.finding, window, earlier, now_s)
        suspect.until_s = await _exact_end(redis, suspect.finding, window, now_s)
    in_passes = [one.finding for one in diagnosis.suspects if one.finding.shows_in_passes]
    passed = await _passes(redis, window, in_passes[:_SUSPECTS_WITH_PASSES])
    blind_spots = await _blind_spots(redis, window, fleet, evidence.stalls, pending)
    return await asyncio.to_thread(diagnosis.report, passed, blind_spots=blind_spots)


async def _evidence(
    redis: Redis,
    window: Window,
    chosen_baseline: Window | None,
    question: Question,
    fleet: Fleet,
    now_s: float,
) -> Evidence:
    start_s, end_s = window.start_s, window.end_s
    profile = profile_of(window.tally)
    entries = await _entries(redis, window, "fail", start_s, now_s if window.stretch else end_s)
    sample = some_of_each(entries, lambda entry: ((*o[:2], entry.masked) for o in entry.origins))
    later = []
    if end_s < now_s and not window.stretch:
        later = await read_slices(redis, end_s, end_s + _LOOK_AHEAD_S, now_s)
    if chosen_baseline:
        history, baseline = None, profile_of(chosen_baseline.tally)
    else:
        times = {Series(*key) for part in later for key in part.tally.histograms if key[0] == OWN}
        history = await read_history(redis, times.union(profile), window.asked_end_s)
        baseline = history.profile(window.asked_end_s)
    earlier = Tally()
    if has_a_grown_queue(window.tally):
        before = await read_window(redis, start_s - _LOOK_BACK_S, start_s, now_s, histograms=False)
        earlier = before.tally
    return Evidence(
        question,
        window.tally,
        profile,
        failed=await _transactions(redis, window, sample),
        baseline=baseline,
        chosen_baseline=chosen_baseline.tally if chosen_baseline else None,
        slices=window.slices,
        history=history,
        stalls=_stalls(fleet, window),
        later=later,
        events=await read_events(redis, end_s),
        earlier=earlier,
        bounds_s=(start_s, end_s),
        now_s=now_s,
    )


def _stalls(fleet: Fleet, window: Window) -> list[ReportedStall]:
    if (stretch := window.stretch) is None:
        return fleet.stalls(window.start_s, window.end_s)
    return [
        ReportedStall(sidecar.heartbeat.service, stall)
        for sidecar in fleet.sidecars
        for stall in sidecar.heartbeat.stalls
        if sidecar.state != "silent"
        and stretch.holds(sidecar.seen_s - stall.longest_s, sidecar.seen_s)
    ]


def _may_be_older(finding: Finding) -> bool:
    episode = finding.episode
    return bool(finding.counts and episode and episode.may_be_older and episode.hits > _STRAY_HITS)


async def _exact_start(
    redis: Redis, finding: Finding, window: Window, earlier: Sequence[Slice], now_s: float
) -> float | None:
    """Follow an episode back past the window's start, and into the seconds of a wide bucket."""
    if not (finding.episode and finding.counts):
        return None
    episode, counts = finding.episode, finding.counts
    slices = [part for part in window.slices if part.end_s <= episode.end_s]

    def start_in(slices: Sequence[Slice]) -> float:
        found = episodes_in(slices, counts)
        return min((e.start_s for e in found if e.end_s > episode.start_s), default=episode.start_s)

    start_s = episode.start_s
    if _may_be_older(finding):
        # After a pause in the traffic, nothing shows that it is still the same incident.
        own = [part for part in earlier if counts(part.tally)[1]]
        if own and start_s - own[-1].end_s < _SAME_INCIDENT_S:
            slices = [*earlier, *slices]
            start_s = start_in(slices)
    seconds = await _seconds_around(redis, start_s, slices, counts, now_s)
    return start_by_the_second(seconds, counts, start_s)


async def _exact_end(redis: Redis, finding: Finding, window: Window, now_s: float) -> float | None:
    if not (finding.episode and finding.episode.has_ended and finding.counts):
        return None
    end_s, counts = finding.episode.end_s, finding.counts
    seconds = await _seconds_around(redis, end_s, window.slices, counts, now_s)
    return end_by_the_second(seconds, counts, end_s)


async def _seconds_around(
    redis: Redis, edge_s: float, slices: Sequence[Slice], counts: Counts, now_s: float
) -> Sequence[Slice]:
    """A wide bucket that an episode only reaches into is mostly calm, and so is no part of it."""
    around = [p for p in slices if edge_s in (p.start_s, p.end_s) and counts(p.tally)[0] > 0]
    if all(part.end_s - part.start_s <= 1 for part in around):
        return []
    bounds_s = around[0].start_s, around[-1].end_s
    histograms = not isinstance(counts, WithoutHistograms)
    return await read_slices(redis, *bounds_s, now_s, histograms=histograms, by_the_second=True)


async def _blind_spots(
    redis: Redis, window: Window, fleet: Fleet, stalls: Sequence[ReportedStall], pending: str | None
) -> BlindSpots:
    heard_until_s = min((sidecar.seen_s for sidecar in fleet.sidecars), default=0)
    is_all_in = window.end_s < heard_until_s and not window.lag_s
    redis_problem = None if is_all_in else await store.write_refusal(redis)
    # No sidecar can be heard through a Redis that takes no writes, which is not their fault.
    silent = [] if redis_problem else fleet.silent_services(window.end_s)
    return BlindSpots(
        silent_services=silent,
        lag_s=window.lag_s,
        redis_problem=redis_problem,
        refusing_services=fleet.refusing_services(),
        unmatched_checks=fleet.unmatched_checks(),
        open_calls=deepest_stalls(stalls),
        pending=pending,
    )


async def _entries(
    redis: Redis, window: Window, category: str, start_s: float, end_s: float
) -> list[IndexEntry]:
    if stretch := window.stretch:
        # With no limit, or those that are left out could crowd out the others.
        indexed = await read_index(redis, [category], start_s, end_s, None)
        indexed = [item for item in indexed if stretch.holds(*item.span_s)]
    else:
        indexed = await read_index(redis, [category], start_s, end_s, _ENTRIES_PER_PARTITION)
    return [window.renames.in_index_entry(item.entry) for item in indexed]


async def _transactions(
    redis: Redis, window: Window, entries: Sequence[IndexEntry]
) -> list[Assembled]:
    stored = await read_transactions(redis, dict.fromkeys(entry.key for entry in entries))
    return [window.renames.assemble(transaction) for transaction in stored]


async def _passes(redis: Redis, window: Window, findings: Sequence[Finding]) -> list[Assembled]:
    chosen = []
    for finding in findings:
        (service, operation), episode = finding.component, finding.episode
        bounds_s = (episode.start_s, episode.end_s) if episode else (window.start_s, window.end_s)
        own = [
            entry
            for entry in await _entries(redis, window, "pass", *bounds_s)
            if any(name == service and operation in (None, op) for name, op in entry.components)
        ]
        # The newest show a fault that has only just begun.
        chosen += [*own[:10], *evenly(own, _PASSES_PER_SUSPECT)]
    return await _transactions(redis, window, chosen)
