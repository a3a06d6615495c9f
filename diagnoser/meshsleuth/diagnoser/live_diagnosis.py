"""Gather from Redis what a ranking needs, and make it."""

import asyncio
from collections.abc import Sequence

from redis.asyncio import Redis

from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.assessment import BlindSpots
from meshsleuth.diagnoser.baseline_store import read_baseline
from meshsleuth.diagnoser.blame.stalls import ReportedStall, deepest
from meshsleuth.diagnoser.evidence import Card, read_cards, read_transactions
from meshsleuth.diagnoser.measures import Slice
from meshsleuth.diagnoser.ranking import Observed, Question
from meshsleuth.diagnoser.report import Diagnosis, Ranking
from meshsleuth.diagnoser.sampling import evenly, some_of_each
from meshsleuth.diagnoser.sidecars import Fleet, read_fleet
from meshsleuth.diagnoser.tallies import Component, profile_of
from meshsleuth.diagnoser.timeline import Window
from meshsleuth.diagnoser.transactions import Assembled

_CARDS_PER_PARTITION = 500
_PASSES_PER_SUSPECT = 150
_SUSPECTS_WITH_PASSES = 5


async def diagnose_window(
    redis: Redis, window: Window, chosen_baseline: Window | None, question: Question
) -> Ranking:
    profile = profile_of(window.tally)
    cards = await _cards(redis, window, "fail")
    sample = some_of_each(cards, lambda card: ((*o[:2], card.masked) for o in card.origins))
    slices = [Slice(part.start, part.end, tally.histograms) for part, tally in window.slices]
    chosen = chosen_baseline.tally if chosen_baseline else None
    baseline = await read_baseline(redis, profile) if chosen is None else profile_of(chosen)
    failed = await _transactions(redis, window, sample)
    fleet = await read_fleet(redis)
    stalls = fleet.stalls(window.start_s, window.end_s)
    observed = Observed(window.tally, profile, failed, baseline, chosen, slices, stalls)
    diagnosis = await asyncio.to_thread(Diagnosis, observed, question)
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
        open_calls=deepest(stalls),
    )


async def _cards(redis: Redis, window: Window, shelf: str) -> list[Card]:
    filed = await read_cards(redis, [shelf], window.start_s, window.end_s, _CARDS_PER_PARTITION)
    return [window.renames.in_card(item.card) for item in filed]


async def _transactions(redis: Redis, window: Window, cards: Sequence[Card]) -> list[Assembled]:
    stored = await read_transactions(redis, dict.fromkeys(card.key for card in cards))
    return [window.renames.assemble(transaction) for transaction in stored]


async def _passes(redis: Redis, window: Window, suspects: Sequence[Component]) -> list[Assembled]:
    cards = await _cards(redis, window, "pass") if suspects else []
    chosen = []
    for service, operation in suspects:
        own = [
            card
            for card in cards
            if any(name == service and operation in (None, op) for name, op in card.components)
        ]
        # The newest show a fault that has only just begun.
        chosen += [*own[:10], *evenly(own, _PASSES_PER_SUSPECT)]
    return await _transactions(redis, window, chosen)
