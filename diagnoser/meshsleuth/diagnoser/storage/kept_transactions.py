"""A capped sample of whole transactions, so that every answer can be checked.

Each partition keeps the records in one hash, and a sorted set of index entries for each verdict.
"""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.redis.keys import PARTITION_KEYS, partition_of
from meshsleuth.diagnoser.transactions.assembly import Assembled, Transaction, decode_transaction
from meshsleuth.diagnoser.transactions.origins import origins_of, reason_of

BYTES_KEPT: Final = {"fail": 2**21, "pass": 2**20, "incomplete": 2**18, "background": 2**18}
"""The room in each partition. Passes cannot push failures out."""
_CATEGORIES = {"passed": "pass", "failed": "fail", "masked": "fail"}
_CATEGORIES |= {"incomplete": "incomplete", "background": "background"}


class IndexEntry(msgspec.Struct, array_like=True):
    key: str
    size: int
    components: list[tuple[str, str]]
    origins: list[tuple[str, str, str | None]]
    """Each with its reason."""
    masked: bool
    before_s: float = 0.0
    after_s: float = 0.0
    """From the start of its first call to the entry's time, and on to the end of its last."""
    chosen_by: str | None = None
    duration_ms: float | None = None
    """Of its entry call."""


class TimedEntry(NamedTuple):
    at_s: float
    entry: IndexEntry

    @property
    def span_s(self) -> tuple[float, float]:
        return self.at_s - self.entry.before_s, self.at_s + self.entry.after_s


decode_index_entry = msgspec.msgpack.Decoder(IndexEntry).decode


def category_of(transaction: Assembled) -> str:
    return _CATEGORIES[transaction.outcome]


def index_entry_for(key: str, size: int, transaction: Assembled) -> bytes:
    components = {(call.service, call.operation): None for call in transaction.calls.values()}
    origins = origins_of(transaction) if transaction.outcome in ("failed", "masked") else []
    reasons = [(call.service, call.operation, reason_of(call)) for call in origins]
    masked = transaction.outcome == "masked"
    at_s, calls = transaction.at_s, transaction.calls.values()
    before_s = at_s - min(call.at_s - (call.duration_ms or 0) / 1000 for call in calls)
    after_s = max(call.at_s for call in calls) - at_s
    chosen_by = transaction.entry.chosen_by if transaction.entry else None
    duration_ms = transaction.entry.duration_ms if transaction.entry else None
    entry = IndexEntry(
        key, size, list(components), reasons, masked, before_s, after_s, chosen_by, duration_ms
    )
    return msgspec.msgpack.encode(entry)


async def read_index(
    redis: Redis, categories: Sequence[str], start_s: float, before_s: float, most: int | None
) -> list[TimedEntry]:
    """Return entries, newest first, with at most `most` of each category in each partition."""
    pipeline = redis.pipeline(transaction=False)
    for names in PARTITION_KEYS:
        for category in categories:
            pipeline.zrevrangebyscore(
                names.index(category), f"({before_s!r}", start_s, 0, most or -1, withscores=True
            )
    replies = await pipeline.execute()
    entries = [
        TimedEntry(at_s, decode_index_entry(entry)) for reply in replies for entry, at_s in reply
    ]
    return sorted(entries, key=lambda indexed: -indexed.at_s)


async def read_transactions(redis: Redis, keys: Iterable[str]) -> list[Transaction]:
    pipeline = redis.pipeline(transaction=False)
    for key in keys:
        pipeline.hget(PARTITION_KEYS[partition_of(key.partition(":")[0])].evidence, key)
    return [decode_transaction(blob) for blob in await pipeline.execute() if blob]


async def find_trace(redis: Redis, trace: str) -> list[Transaction]:
    evidence = PARTITION_KEYS[partition_of(trace)].evidence
    found = redis.hscan_iter(evidence, match=f"{trace}:*", count=10_000)
    return [decode_transaction(blob) async for _, blob in found]
