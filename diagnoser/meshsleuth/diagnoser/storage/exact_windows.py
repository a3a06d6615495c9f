"""Count just the transactions of a stretch, though buckets are whole seconds.

A bucket holds the transactions that ended in it. The index of kept transactions says when each of
them began, and so whether it belongs. A bucket inside the stretch loses those that do not. A bucket
that the stretch cuts, or that comes after it, is counted anew from those that do.

The price: every failure is kept, but under heavy load only a sample of passes. So a bucket that is
counted anew may lack some passes.
"""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from redis.asyncio import Redis

from meshsleuth.diagnoser.counts.logs import ERROR_RATES, ERRORS, LINES
from meshsleuth.diagnoser.counts.tallies import LOST, QUEUE, Slice, Tally, tally_of
from meshsleuth.diagnoser.storage.kept_transactions import (
    BYTES_KEPT,
    TimedEntry,
    read_index,
    read_transactions,
)
from meshsleuth.diagnoser.storage.renames import Renames
from meshsleuth.diagnoser.storage.stretches import Stretch
from meshsleuth.diagnoser.storage.windows import Window, read_window
from meshsleuth.diagnoser.transactions.assembly import Assembled

_LONGEST_CALL_S = 600
"""The longest deadline."""
_LOGS = (ERRORS, ERROR_RATES, LINES)
_LOG_DELAY_S = 1
"""Error lines are counted by the second, so those of a gap may lie in the bucket after it."""


class _Entries(NamedTuple):
    """The keys of one bucket's kept transactions."""

    own: list[str]
    foreign: list[str]


async def read_exact_window(redis: Redis, stretch: Stretch, now_s: float) -> Window:
    start_s, end_s = stretch.start_s, stretch.end_s
    # From far enough back for a wide bucket that holds the start.
    indexed = await read_index(
        redis, list(BYTES_KEPT), start_s // 600 * 600, end_s + _LONGEST_CALL_S, None
    )
    last_s = max([end_s, *(item.at_s for item in indexed if stretch.holds(*item.span_s))])
    rounded = await read_window(
        redis, start_s, last_s, now_s, by_the_second=True, rows_in_slices=True
    )
    entries = _by_bucket(indexed, rounded.slices, stretch)
    slices = [
        part._replace(
            tally=await _own_counts(redis, part, entries[part.start_s], stretch, rounded.renames)
        )
        for part in rounded.slices
    ]
    slices = [part for part in slices if part.tally or part.tally.histograms]
    total = await asyncio.to_thread(_sum_of, slices)
    return Window(start_s, end_s, total, slices, rounded.renames, rounded.lag_s, end_s, stretch)


def _by_bucket(
    indexed: Sequence[TimedEntry], slices: Sequence[Slice], stretch: Stretch
) -> dict[float, _Entries]:
    starts_s = [part.start_s for part in slices]
    entries: dict[float, _Entries] = defaultdict(lambda: _Entries([], []))
    for item in indexed:
        place = bisect_right(starts_s, item.at_s) - 1
        if place >= 0 and item.at_s < slices[place].end_s:
            own, foreign = entries[starts_s[place]]
            (own if stretch.holds(*item.span_s) else foreign).append(item.entry.key)
    return entries


async def _own_counts(
    redis: Redis, bucket: Slice, entries: _Entries, stretch: Stretch, renames: Renames
) -> Tally:
    async def tally_of_kept(keys: list[str]) -> Tally:
        stored = await read_transactions(redis, keys) if keys else []
        assembled: list[Assembled] = [renames.assemble(transaction) for transaction in stored]
        return await asyncio.to_thread(tally_of, assembled) if stored else Tally()

    start_s, end_s, counts = bucket
    if stretch.covers(start_s, end_s):
        own = _less(counts, await tally_of_kept(entries.foreign)) if entries.foreign else counts
        return _without_logs(own) if stretch.has_gap_in(start_s - _LOG_DELAY_S, end_s) else own
    own = await tally_of_kept(entries.own)
    if start_s < stretch.end_s:
        is_all_ours = (
            entries.own
            and not entries.foreign
            and own.failed_transactions() == counts.failed_transactions()
        )
        if is_all_ours and not stretch.has_gap_in(start_s, end_s):
            return _without_logs(counts)  # It has the passes that were not kept, too.
        # These belong to no transaction. Half of a queue's counts would look like a backlog.
        own.update({key: count for key, count in counts.items() if key[0] in (LOST, QUEUE)})
    return own


def _less(tally: Tally, other: Tally) -> Tally:
    left = Tally()
    left.update({key: n - other[key] for key, n in tally.items() if n > other[key]})
    for series in tally.histograms:
        left.histograms[series] = dict(tally.histogram(series) - other.histogram(series))
    return left


def _without_logs(tally: Tally) -> Tally:
    """Nothing says in which part of a second an error was logged."""
    tally.histograms = {key: own for key, own in tally.histograms.items() if key[0] not in _LOGS}
    return tally


def _sum_of(slices: Sequence[Slice]) -> Tally:
    total = Tally()
    for part in slices:
        total.add(part.tally)
    return total
