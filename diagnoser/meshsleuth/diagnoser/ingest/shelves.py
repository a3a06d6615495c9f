"""Decide which transactions a partition keeps as evidence."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import batched, chain

import msgspec

from meshsleuth.contracts.redis.keys import PartitionKeys
from meshsleuth.diagnoser.evidence import SHELF_BYTES, card_for, decode_card, shelf_of
from meshsleuth.diagnoser.ingest.assembler import Counted

type Command = tuple[object, ...]

FILED_AT_ONCE, FILED_PER_S = 500, 15
"""For each shelf, but for failures. Under a heavy load that lasts, passes are a sample."""
_ITEMS_PER_COMMAND = 500


class _Shelved(msgspec.Struct, gc=False):
    """Not a tuple: CPython would reuse those that `batched` shrank, and each pins a 4 KB hole."""

    card: bytes
    size: int


class Shelves:
    def __init__(self, names: PartitionKeys) -> None:
        self._names = names
        self._cards: dict[str, OrderedDict[str, _Shelved]] = {
            shelf: OrderedDict() for shelf in SHELF_BYTES
        }
        self._used = dict.fromkeys(SHELF_BYTES, 0)
        self._allowance = dict.fromkeys(SHELF_BYTES, float(FILED_AT_ONCE))
        self._filed_s = 0.0

    def restore(self, shelf: str, cards: Sequence[bytes]) -> None:
        for encoded in cards:
            card = decode_card(encoded)
            self._put(shelf, card.key, encoded, card.size)

    def file(self, counted: Sequence[Counted], now_s: float) -> Iterator[Command]:
        """Yield the Redis commands that file these, and that make room for them."""
        latest = {item.key: item for item in counted}
        for shelf, cards in self._cards.items():
            refiled = [key for key in latest if key in cards]
            yield from self._remove(shelf, refiled)
            earned = self._allowance[shelf] + (now_s - self._filed_s) * FILED_PER_S
            self._allowance[shelf] = min(FILED_AT_ONCE, earned) + len(refiled)
        self._filed_s = now_s
        arrivals: dict[str, list[tuple[float, bytes, str, bytes]]] = {s: [] for s in SHELF_BYTES}
        for key, item in latest.items():
            if (transaction := item.transaction) is None:
                continue
            shelf = shelf_of(transaction)
            if shelf == "fail" or self._allowance[shelf] >= 1:
                self._allowance[shelf] -= 1
                blob = item.blob
                card = card_for(key, len(blob), transaction)
                arrivals[shelf].append((transaction.at_s, card, key, blob))
                self._put(shelf, key, card, len(blob))
        for shelf, items in arrivals.items():
            for some in batched(items, _ITEMS_PER_COMMAND):
                yield ("ZADD", self._names.shelf(shelf), *chain(*(item[:2] for item in some)))
                yield ("HSET", self._names.evidence, *chain(*(item[2:] for item in some)))
            yield from self._remove(shelf, self._overflow(shelf))

    def _put(self, shelf: str, key: str, card: bytes, size: int) -> None:
        self._cards[shelf][key] = _Shelved(card, size + len(card))
        self._used[shelf] += size + len(card)

    def _overflow(self, shelf: str) -> list[str]:
        excess, oldest = self._used[shelf] - SHELF_BYTES[shelf], []
        for key, shelved in self._cards[shelf].items():
            if excess <= 0:
                break
            excess -= shelved.size
            oldest.append(key)
        return oldest

    def _remove(self, shelf: str, keys: list[str]) -> Iterator[Command]:
        for some in batched(keys, _ITEMS_PER_COMMAND):
            removed = [self._cards[shelf].pop(key) for key in some]
            self._used[shelf] -= sum(shelved.size for shelved in removed)
            yield ("ZREM", self._names.shelf(shelf), *(shelved.card for shelved in removed))
            yield ("HDEL", self._names.evidence, *some)
