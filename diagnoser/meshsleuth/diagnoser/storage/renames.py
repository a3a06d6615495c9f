"""Fold the operations that were counted before their path segment collapsed.

A sidecar needs some values to see that `/users/ann` is `/users/{id}`. The calls that it
counted until then are moved to the new name whenever they are read.
"""

from collections import defaultdict
from typing import Any

from redis.asyncio import Redis

from meshsleuth.contracts.naming import Renaming
from meshsleuth.contracts.records import Call
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.counts.tallies import EDGE, INVOLVED, ORIGIN, ROW, Key, Tally
from meshsleuth.diagnoser.storage.kept_transactions import IndexEntry
from meshsleuth.diagnoser.transactions.assembly import Assembled, Transaction, assemble

_SERVICE_AT = {INVOLVED: 1, ORIGIN: 1, EDGE: 2}


class Renames:
    def __init__(self, stored: dict[str, str]) -> None:
        entries: dict[str, dict[str, str]] = defaultdict(dict)
        for field, value in stored.items():
            service, _, key = field.partition(" ")
            entries[service][key] = value
        renamings = {service: Renaming(own) for service, own in entries.items()}
        self._by_service = {name: one for name, one in renamings.items() if one.changes_names}

    def of(self, service: str, operation: str) -> str:
        renaming = self._by_service.get(service)
        return renaming.of(operation) if renaming else operation

    def in_tally(self, tally: Tally) -> Tally:
        if not self._by_service:
            return tally
        folded = Tally()
        for (kind, service, operation, caller), values in tally.histograms.items():
            folded.add_histogram((kind, service, self.of(service, operation), caller), values)
        for key, count in tally.items():
            folded[self._in_key(key)] += count
        # A transaction that called several of the old names is now in there several times.
        for key in folded:
            if key[0] == INVOLVED:
                folded[key] = min(folded[key], folded[INVOLVED, key[1], None, key[3]])
        for key in folded:
            if key[0] == ORIGIN:
                most = sum(folded[INVOLVED, *key[1:3], seen] for seen in ("failed", "masked"))
                folded[key] = min(folded[key], most)
        return folded

    def in_index_entry(self, entry: IndexEntry) -> IndexEntry:
        if self._by_service:
            entry.components = [(name, self.of(name, op)) for name, op in entry.components]
            entry.origins = [(name, self.of(name, op), why) for name, op, why in entry.origins]
        return entry

    def assemble(self, stored: Transaction) -> Assembled:
        for record in stored.records:
            if isinstance(record, Call):
                record.operation = self.of(record.service, record.operation)
        return assemble(stored.root, stored.records)

    def _in_key(self, key: Any) -> Key:
        if key[0] == ROW:
            return (ROW, key[1], tuple(sorted({(s, self.of(s, op)) for s, op in key[2]})))
        if (at := _SERVICE_AT.get(key[0])) and key[at + 1]:
            return (*key[: at + 1], self.of(key[at], key[at + 1]), *key[at + 2 :])
        return tuple(key)


async def read_renames(redis: Redis) -> Renames:
    stored: dict[bytes, bytes] = await redis.hgetall(keys.RENAMES)  # type: ignore[assignment]
    return Renames({old.decode(): new.decode() for old, new in stored.items()})
