"""The transactions of one partition that may still change. Each is in one of three states.

                 a record                  the step ends, and it is not yet due
    (new) ───────────────────▶ changed ───────────────────────────────────────▶ waiting
                               ▲  ▲ └── the step ends, and it is counted ──▶ counted  │
                               │  └───────────── a late record ────────────────┘      │
                               └──────────────── a record, or its time is up ─────────┘

A `changed` transaction is decoded. One that is `waiting` or `counted` is held encoded, since most
are never needed again. A changed one also keeps its last held form, until it is held anew.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

from meshsleuth.contracts.records import Amendment, Call, Spans
from meshsleuth.diagnoser.ingest.changes import ChangeLog, Counted
from meshsleuth.diagnoser.transactions.assembly import (
    Part,
    Transaction,
    assemble,
    decode_transaction,
    encode_transaction,
)

MAX_RECORDS = 10_000
ROOM_FOR_FAILURES = 100
"""Beyond `MAX_RECORDS`, so that a huge transaction still shows why it failed."""
MAX_AGE_S = 660.0
"""How long a transaction waits for missing records: a minute past the longest deadline."""
_BOOKKEEPING_BYTES = 500
"""Roughly what the dictionaries below take for each transaction."""


class Held(msgspec.Struct, gc=False):
    blob: bytes
    written_s: float
    keep_until_s: float
    aliases: tuple[str, ...]
    has_exits: bool
    has_loose_exceptions: bool


class OpenTransactions:
    def __init__(self, log: ChangeLog) -> None:
        self._log = log
        self.changed: dict[str, Transaction] = {}
        self.waiting: dict[str, float] = {}
        """The held ones that have uncounted records, each with the time at which it is due."""
        self._held: OrderedDict[str, Held] = OrderedDict()
        self.held_bytes = 0
        self._by_trace: dict[str, list[str]] = {}
        self._by_alias: dict[str, str] = {}

    def __contains__(self, key: str) -> bool:
        return key in self.changed or key in self._held

    def get(self, key: str) -> Transaction:
        """A held one is decoded anew, so changing it has no effect until it is `changed`."""
        return self.changed.get(key) or decode_transaction(self._held[key].blob)

    def keys_of(self, trace: str) -> Sequence[str]:
        """Return the keys of all that share a trace id, oldest first."""
        return self._by_trace.get(trace, ())

    def key_of_alias(self, trace: str) -> str | None:
        return self._by_alias.get(trace)

    def oldest(self) -> tuple[str, Held] | None:
        return next(iter(self._held.items()), None)

    def has_exits(self, key: str) -> bool:
        changed = self.changed.get(key)
        return bool(exits_of(changed)) if changed else self._held[key].has_exits

    def has_loose_exceptions(self, key: str) -> bool:
        changed = self.changed.get(key)
        return bool(loose_exceptions(changed)) if changed else self._held[key].has_loose_exceptions

    def that_mention(self, span: str, keys: Sequence[str], most: int) -> Iterable[str]:
        """Search the encoded ones, since a client may send thousands of requests under one id."""
        held, wanted = self._held, span.encode()
        return islice((k for k in reversed(keys) if k in held and wanted in held[k].blob), most)

    def add(self, record: Call | Spans, now_s: float) -> str:
        """Return the key of the record's transaction, which may be a new one."""
        key = f"{record.trace}:{record.root}"
        if key in self.changed or key in self._held:
            self.append(key, record, now_s)
        else:
            self.changed[key] = Transaction(record.trace, record.root, [record], now_s, 0, now_s)
            self._by_trace.setdefault(record.trace, []).append(key)
        for alias in record.aliases:
            self._by_alias[alias] = key
        return key

    def append(self, key: str, record: Part, now_s: float) -> None:
        transaction = self.changed[key] = self.get(key)
        records = transaction.records
        if len(records) >= MAX_RECORDS:
            is_entry = isinstance(record, Call) and record.id == transaction.root
            if not (is_entry or (record.phase and len(records) < MAX_RECORDS + ROOM_FOR_FAILURES)):
                self._log.note_loss("late", 1, now_s)
                return
        if transaction.counted == len(records):
            transaction.uncounted_since_s = now_s
        transaction.touched_s = now_s
        records.append(record)

    def hold(
        self, key: str, transaction: Transaction, blob: bytes, is_whole: bool, now_s: float
    ) -> Held:
        if old := self._held.pop(key, None):
            self.held_bytes -= len(old.blob) + _BOOKKEEPING_BYTES
        aliases: list[str] = []
        has_exits = is_amended = False
        for record in transaction.records:
            if isinstance(record, Call):
                aliases += record.aliases
                has_exits = has_exits or is_exit(record)
            else:
                is_amended = True
        is_loose = is_amended and bool(loose_exceptions(transaction))
        keep_until_s = transaction.touched_s + (0 if is_whole else MAX_AGE_S)
        held = self._held[key] = Held(
            blob, now_s, keep_until_s, tuple(aliases), has_exits, is_loose
        )
        self.held_bytes += len(blob) + _BOOKKEEPING_BYTES
        for alias in aliases:
            self._by_alias[alias] = key
        return held

    def restore(self, blob: bytes, written_s: float) -> list[str]:
        """Take one from a journal, and return the trace ids under which it is known."""
        transaction = decode_transaction(blob)
        key, records = transaction.key, transaction.records
        if key not in self._held:
            self._by_trace.setdefault(transaction.trace, []).append(key)
        is_whole = not records or assemble(transaction.root, records).whole
        held = self.hold(key, transaction, blob, is_whole, written_s)
        self.waiting.pop(key, None)
        if transaction.counted < len(records):
            self.waiting[key] = 0.0
        if not records:  # It was dropped.
            self.forget(key)
        return [transaction.trace, *held.aliases]

    def drop(self, transaction: Transaction) -> None:
        """Take back its counts, and journal that it is gone."""
        self.changed.pop(transaction.key, None)
        self._log.take_back(transaction)
        self.forget(transaction.key)
        gone = Transaction(transaction.trace, transaction.root, [], transaction.touched_s)
        self._log.changes.transactions.append(encode_transaction(gone))
        self._log.changes.counted.append(Counted(transaction.key, b"", None))

    def forget(self, key: str) -> None:
        self.waiting.pop(key, None)
        if held := self._held.pop(key, None):
            self.held_bytes -= len(held.blob) + _BOOKKEEPING_BYTES
            for alias in held.aliases:
                if self._by_alias.get(alias) == key:
                    del self._by_alias[alias]
        trace = key.partition(":")[0]
        self._by_trace[trace].remove(key)
        if not self._by_trace[trace]:
            del self._by_trace[trace]


def is_exit(call: Call) -> bool:
    """Whether this call carried the trace id out of the mesh."""
    return call.is_unpaired_caller_view and call.link == "header"


def exits_of(transaction: Transaction) -> list[Call]:
    return [call for call in transaction.records if isinstance(call, Call) and is_exit(call)]


def calls_of(transaction: Transaction) -> list[Call]:
    return [record for record in transaction.records if isinstance(record, Call)]


def loose_exceptions(transaction: Transaction) -> list[Amendment]:
    """Return those that name none of its calls by id, and so may be another request's."""
    exceptions = [r for r in transaction.records if isinstance(r, Amendment) and r.service]
    ids = {call.id for call in calls_of(transaction)} if exceptions else ()
    return [exception for exception in exceptions if exception.span not in ids]
