"""Where tallies lie in time.

Each commit adds its counts to the tier of one-second buckets. Once a wider bucket has passed, it
is summed into the next tier, whose watermark moves on. A later correction goes to every tier
whose watermark is past it. So all tiers agree, and a long window is a few wide buckets with
narrow ones at its ends.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import Final

from redis.asyncio import Redis

from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.counts.tallies import Slice, Tally
from meshsleuth.diagnoser.storage.bucket_format import add_rows, add_up
from meshsleuth.diagnoser.storage.bucket_reader import (
    SUMMARY_KEPT_S,
    BucketRange,
    read_buckets,
    read_summaries,
)
from meshsleuth.diagnoser.storage.renames import Renames, read_renames
from meshsleuth.diagnoser.storage.stretches import Stretch

RETENTION_S: Final = {1: 30 * 60, 10: 3 * 3600, 60: 86400, 600: 7 * 86400}
"""How long the buckets of each width are kept."""
WIDTHS: Final = tuple(RETENTION_S)
CLOCK_FIELD: Final = "clock"
"""In a partition's state: the time up to which its stream has been read."""
_SUMMARISED = WIDTHS[2:]
_FINE_END_S = 15
"""Longer than a bucket waits to be rolled up."""
SETTLED_S: Final = 75
"""By then a bucket has been rolled up, and late verdicts have come."""
_USUAL_WINDOW_S = 3600


def watermark_field(width: int) -> str:
    return f"rolled:{width}"


@dataclass(frozen=True)
class Window:
    start_s: float
    end_s: float
    tally: Tally
    slices: list[Slice]
    """The same counts bucket by bucket, in order."""
    renames: Renames
    lag_s: float
    """How much of the window's end has not been read from the streams yet."""
    asked_end_s: float
    """Before it was widened to a whole bucket."""
    stretch: Stretch | None = None
    """Of an exact window: which transactions it holds."""


def narrowest_width(time_s: float, now_s: float) -> int:
    """Of the buckets that still exist for this time."""
    return next((w for w in WIDTHS if now_s - time_s < RETENTION_S[w] - 2 * w), WIDTHS[-1])


def snap(start_s: float, end_s: float, now_s: float) -> tuple[int, int]:
    """Widen a window to the narrowest buckets that still exist at each of its ends."""
    first, last = narrowest_width(start_s, now_s), narrowest_width(end_s, now_s)
    return math.floor(start_s / first) * first, math.ceil(end_s / last) * last


def cover_with_buckets(
    start: int, end: int, watermarks: Mapping[int, int], tier: int = -1
) -> list[BucketRange]:
    """Cover [start, end) with the fewest buckets."""
    width = WIDTHS[tier]
    if start >= end:
        return []
    if width == 1:
        return [BucketRange(1, start, end)]
    low, high = -(-start // width) * width, min(end // width * width, watermarks[width])
    if low >= high:
        return cover_with_buckets(start, end, watermarks, tier - 1)
    return [
        *cover_with_buckets(start, low, watermarks, tier - 1),
        BucketRange(width, low, high),
        *cover_with_buckets(high, end, watermarks, tier - 1),
    ]


async def read_window(
    redis: Redis,
    start_s: float,
    end_s: float,
    now_s: float,
    *,
    needs_rows: Callable[[Tally], bool] = lambda _: False,
    histograms: bool = True,
    by_the_second: bool = False,
    widest_s: int = WIDTHS[-1],
    rows_in_slices: bool = False,
) -> Window:
    """The matrix's rows are dear, so `needs_rows` is asked once the other counts are known."""
    start, end = snap(start_s, end_s, now_s)
    buckets, read_until = await _read_cover(redis, start, end, now_s, by_the_second, widest_s)
    lag_s = max(0.0, min(end, now_s) - read_until)
    renames = await read_renames(redis)

    def add_all() -> Window:
        total, slices = Tally(), []
        for bucket, parts in buckets.items():
            total.add(tally := add_up(parts, rows=rows_in_slices, histograms=histograms))
            slices.append(Slice(bucket.start, bucket.end, renames.in_tally(tally)))
        if needs_rows(total):
            add_rows(total, chain.from_iterable(buckets.values()))
        return Window(start, end, renames.in_tally(total), slices, renames, lag_s, end_s)

    return await asyncio.to_thread(add_all)


async def read_slices(
    redis: Redis,
    start_s: float,
    end_s: float,
    now_s: float,
    *,
    histograms: bool = True,
    by_the_second: bool = False,
) -> list[Slice]:
    """A window's slices without their sum, which costs as much again."""
    start, end = snap(start_s, end_s, now_s)
    buckets, _ = await _read_cover(redis, start, end, now_s, by_the_second, WIDTHS[-1])
    renames = await read_renames(redis)

    def slice_of(bucket: BucketRange) -> Slice:
        tally = add_up(buckets[bucket], rows=False, histograms=histograms)
        return Slice(bucket.start, bucket.end, renames.in_tally(tally))

    return await asyncio.to_thread(list, map(slice_of, buckets))


async def _read_cover(
    redis: Redis, start: int, end: int, now_s: float, by_the_second: bool, widest_s: int
) -> tuple[dict[BucketRange, list[bytes]], float]:
    """Return each bucket's parts, oldest first, and the time up to which all streams are read."""
    pipeline = redis.pipeline(transaction=False)
    for names in PARTITION_KEYS:
        pipeline.hmget(names.state, [CLOCK_FIELD, *map(watermark_field, WIDTHS[1:])])
    states = [[float(value or 0) for value in state] for state in await pipeline.execute()]
    limits = _fixed_watermarks(start if by_the_second else end - _FINE_END_S, now_s)
    marks = (map(min, limits, map(int, state[1:])) for state in states)
    tier = WIDTHS.index(widest_s)
    covers = [
        cover_with_buckets(start, end, dict(zip(WIDTHS[1:], own, strict=True)), tier)
        for own in marks
    ]
    wide = set.intersection(*({*_worth_a_summary(own, now_s)} for own in covers))
    summaries = await read_summaries(redis, sorted(wide))
    buckets = await read_buckets(redis, [_without(own, wide) for own in covers])
    buckets |= {bucket: [summary] for bucket, summary in summaries.items()}
    in_order = dict(sorted(buckets.items(), key=lambda item: item[0].start))
    return in_order, min(state[0] for state in states) or now_s


def _fixed_watermarks(fine_from_s: int, now_s: float) -> list[int]:
    """Keep a window's end in narrow buckets for as long as those exist.

    The real watermarks move on, and would cut the same window into other slices a minute later.
    """
    limits = []
    for narrow, wide in pairwise(WIDTHS):
        fine_from_s = fine_from_s // wide * wide
        is_kept = now_s - fine_from_s < RETENTION_S[narrow] - 2 * narrow
        limits.append(fine_from_s if is_kept else int(now_s))
    return limits


def _worth_a_summary(ranges: list[BucketRange], now_s: float) -> Iterator[BucketRange]:
    for width, start, end in ranges:
        oldest = max(start, int(now_s - SUMMARY_KEPT_S) // width * width)
        if width in _SUMMARISED:
            yield from (BucketRange(width, at, at + width) for at in range(oldest, end, width))


def _without(ranges: list[BucketRange], summarised: set[BucketRange]) -> list[BucketRange]:
    left = []
    for width, start, end in ranges:
        cuts = sorted(s.start for s in summarised if s.width == width and start <= s.start < end)
        edges = zip((start, *(cut + width for cut in cuts)), (*cuts, end), strict=True)
        left += [BucketRange(width, low, high) for low, high in edges if low < high]
    return left


async def summarise_next(redis: Redis, done_until: dict[int, int]) -> bool:
    """Sum each wide bucket once it has settled, so that no question has to wait for that."""
    now_s = await store.now_s(redis)
    for width in _SUMMARISED:
        end = int(now_s - SETTLED_S) // width * width
        start = done_until.get(width, end - _USUAL_WINDOW_S)
        if start < end:
            await read_summaries(redis, [BucketRange(width, start, start + width)])
            done_until[width] = max(start + width, end - _USUAL_WINDOW_S)
            return True
    return False


def as_moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


async def read_recent_counts(redis: Redis, length_s: float) -> Tally:
    now_s = await store.now_s(redis)
    return (await read_window(redis, now_s - length_s, now_s, now_s, histograms=False)).tally
