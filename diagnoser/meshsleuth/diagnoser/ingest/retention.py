"""Decide which transactions a partition keeps as evidence."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import batched, chain

import msgspec

from meshsleuth.contracts.redis.keys import PartitionKeys
from meshsleuth.diagnoser.ingest.changes import Counted
from meshsleuth.diagnoser.storage.kept_transactions import (
    BYTES_KEPT,
    category_of,
    decode_index_entry,
    index_entry_for,
)

type Command = tuple[object, ...]

KEPT_IN_A_BURST, KEPT_PER_S = 500, 15
"""For each category but failures. Under a heavy load that lasts, passes are a sample."""
_ITEMS_PER_COMMAND = 500


class _Kept(msgspec.Struct, gc=False):
    """Not a tuple: CPython would reuse those that `batched` shrank, and each pins a 4 KB hole."""

    entry: bytes
    size: int


class _Arrival(msgspec.Struct, gc=False):
    at_s: float
    entry: bytes
    key: str
    blob: bytes


class Retention:
    def __init__(self, names: PartitionKeys) -> None:
        self._names = names
        self._entries: dict[str, OrderedDict[str, _Kept]] = {
            category: OrderedDict() for category in BYTES_KEPT
        }
        self._used = dict.fromkeys(BYTES_KEPT, 0)
        self._allowance = dict.fromkeys(BYTES_KEPT, float(KEPT_IN_A_BURST))
        self._refilled_s = 0.0

    def restore(self, category: str, entries: Sequence[bytes]) -> None:
        for encoded in entries:
            entry = decode_index_entry(encoded)
            self._put(category, entry.key, encoded, entry.size)

    def file(self, counted: Sequence[Counted], now_s: float) -> Iterator[Command]:
        """Yield the Redis commands that file these, and that make room for them."""
        latest = {item.key: item for item in counted}
        for category, entries in self._entries.items():
            recounted = [key for key in latest if key in entries]
            yield from self._remove(category, recounted)
            earned = self._allowance[category] + (now_s - self._refilled_s) * KEPT_PER_S
            self._allowance[category] = min(KEPT_IN_A_BURST, earned) + len(recounted)
        self._refilled_s = now_s
        arrivals: dict[str, list[_Arrival]] = {category: [] for category in BYTES_KEPT}
        for key, item in latest.items():
            if (transaction := item.transaction) is None:
                continue
            category = category_of(transaction)
            is_chosen = transaction.entry and transaction.entry.chosen_by
            if category == "fail" or is_chosen or self._allowance[category] >= 1:
                # Those that no fault chose are the control, and must not be crowded out.
                self._allowance[category] -= not is_chosen
                blob = item.blob
                entry = index_entry_for(key, len(blob), transaction)
                arrivals[category].append(_Arrival(transaction.at_s, entry, key, blob))
                self._put(category, key, entry, len(blob))
        for category, items in arrivals.items():
            for some in batched(items, _ITEMS_PER_COMMAND):
                index = self._names.index(category)
                yield ("ZADD", index, *chain(*((one.at_s, one.entry) for one in some)))
                yield ("HSET", self._names.evidence, *chain(*((one.key, one.blob) for one in some)))
            yield from self._remove(category, self._overflow(category))

    def _put(self, category: str, key: str, entry: bytes, size: int) -> None:
        self._entries[category][key] = _Kept(entry, size + len(entry))
        self._used[category] += size + len(entry)

    def _overflow(self, category: str) -> list[str]:
        excess, oldest = self._used[category] - BYTES_KEPT[category], []
        for key, kept in self._entries[category].items():
            if excess <= 0:
                break
            excess -= kept.size
            oldest.append(key)
        return oldest

    def _remove(self, category: str, keys: list[str]) -> Iterator[Command]:
        for some in batched(keys, _ITEMS_PER_COMMAND):
            removed = [self._entries[category].pop(key) for key in some]
            self._used[category] -= sum(kept.size for kept in removed)
            yield ("ZREM", self._names.index(category), *(kept.entry for kept in removed))
            yield ("HDEL", self._names.evidence, *some)
