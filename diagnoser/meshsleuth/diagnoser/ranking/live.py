"""Gather from Redis what a ranking needs, and make it."""

import asyncio
from collections.abc import Sequence

from redis.asyncio import Redis

from meshsleuth.contracts.api.ranking import Ranking
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.baselines.store import read_baseline
from meshsleuth.diagnoser.control.fleet import Fleet, ReportedStall, deepest_stalls, read_fleet
from meshsleuth.diagnoser.counts.histograms import Slice
from meshsleuth.diagnoser.counts.tallies import Component, profile_of
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from meshsleuth.diagnoser.ranking.report import Diagnosis
from meshsleuth.diagnoser.ranking.sampling import evenly, some_of_each
from meshsleuth.diagnoser.ranking.status import BlindSpots
from meshsleuth.diagnoser.storage.kept_transactions import IndexEntry, read_index, read_transactions
from meshsleuth.diagnoser.storage.windows import Window
from meshsleuth.diagnoser.transactions.assembly import Assembled

_ENTRIES_PER_PARTITION = 500
_PASSES_PER_SUSPECT = 150
_SUSPECTS_WITH_PASSES = 5
"""These three bound what one ranking reads from Redis."""


async def diagnose_window(
    redis: Redis, window: Window, chosen_baseline: Window | None, question: Question
) -> Ranking:
    profile = profile_of(window.tally)
    entries = await _entries(redis, window, "fail")
    sample = some_of_each(entries, lambda entry: ((*o[:2], entry.masked) for o in entry.origins))
    slices = [Slice(part.start, part.end, tally.histograms) for part, tally in window.slices]
    chosen = chosen_baseline.tally if chosen_baseline else None
    baseline = await read_baseline(redis, profile) if chosen is None else profile_of(chosen)
    failed = await _transactions(redis, window, sample)
    fleet = await read_fleet(redis)
    stalls = fleet.stalls(window.start_s, window.end_s)
    evidence = Evidence(question, window.tally, profile, failed, baseline, chosen, slices, stalls)
    diagnosis = await asyncio.to_thread(Diagnosis, evidence)
    passed = await _passes(redis, window, diagnosis.shown_by_passes()[:_SUSPECTS_WITH_PASSES])
    blind_spots = await _blind_spots(redis, window, fleet, stalls)
    return diagnosis.report(passed, (window.start_s, window.end_s), blind_spots=blind_spots)


async def _blind_spots(
    redis: Redis, window: Window, fleet: Fleet, stalls: list[ReportedStall]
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
    )


async def _entries(redis: Redis, window: Window, category: str) -> list[IndexEntry]:
    indexed = await read_index(
        redis, [category], window.start_s, window.end_s, _ENTRIES_PER_PARTITION
    )
    return [window.renames.in_index_entry(item.entry) for item in indexed]


async def _transactions(
    redis: Redis, window: Window, entries: Sequence[IndexEntry]
) -> list[Assembled]:
    stored = await read_transactions(redis, dict.fromkeys(entry.key for entry in entries))
    return [window.renames.assemble(transaction) for transaction in stored]


async def _passes(redis: Redis, window: Window, suspects: Sequence[Component]) -> list[Assembled]:
    entries = await _entries(redis, window, "pass") if suspects else []
    chosen = []
    for service, operation in suspects:
        own = [
            entry
            for entry in entries
            if any(name == service and operation in (None, op) for name, op in entry.components)
        ]
        # The newest show a fault that has only just begun.
        chosen += [*own[:10], *evenly(own, _PASSES_PER_SUSPECT)]
    return await _transactions(redis, window, chosen)
