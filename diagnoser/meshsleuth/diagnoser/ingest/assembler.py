"""Turn one partition's records into counts. No I/O: time and records are handed in.

A transaction is counted as soon as it is whole, and stays open for a minute. If a late record
changes it, its old counts are taken back and its new ones added. So failures show at once, and
still nothing is counted twice.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, permutations

import msgspec

from meshsleuth.contracts.records import DETACHED, Alias, Amendment, Call, Spans
from meshsleuth.diagnoser.counts.histograms import Measured, measure
from meshsleuth.diagnoser.counts.tallies import (
    LOST,
    Shape,
    Tally,
    add_measured,
    add_shape,
    shape_of,
)
from meshsleuth.diagnoser.ingest.trace_merging import exits_of, is_exit, merged_records
from meshsleuth.diagnoser.transactions.amendments import CallIndex
from meshsleuth.diagnoser.transactions.assembly import (
    Assembled,
    Part,
    Transaction,
    assemble,
    decode_transaction,
    encode_transaction,
)

AMENDABLE_S = 60.0
MAX_AGE_S = 660.0
"""How long a transaction waits for missing records: a minute past the longest deadline."""
FAILURE_TIMEOUT_S = 1.0
PASS_TIMEOUT_S = 5.0
"""How long a transaction that lacks records waits before it shows as failed or incomplete."""
MAX_RECORDS = 10_000
MAX_OPEN_BYTES = 24 * 2**20
MAX_EARLY_AMENDMENTS = 5_000
MAX_ALIASES = 20_000
_ROOM_FOR_FAILURES = 100
_BOOKKEEPING_BYTES = 500
_SIBLINGS_CONSIDERED = 16


class _Held(msgspec.Struct, gc=False):
    """An open transaction, encoded, since most are never needed again."""

    blob: bytes
    written_s: float
    keep_until_s: float
    aliases: tuple[str, ...]
    has_exits: bool
    has_loose_exceptions: bool


class Journal(msgspec.Struct, array_like=True):
    """What one commit changed among the open transactions. A stored format."""

    commit: int
    at_s: float
    transactions: list[bytes]
    early: list[Amendment]
    aliases: list[str] = []


class Counted(msgspec.Struct, gc=False):
    key: str
    blob: bytes
    transaction: Assembled | None
    """None if it turned out to be part of another."""


@dataclass
class Changes:
    tallies: defaultdict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    transactions: list[bytes] = field(default_factory=list)
    early: list[Amendment] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    counted: list[Counted] = field(default_factory=list)


class Assembler:
    def __init__(self) -> None:
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._held_bytes = 0
        self._changed: dict[str, Transaction] = {}
        self._due: dict[str, float] = {}
        self._by_trace: dict[str, list[str]] = {}
        self._by_alias: dict[str, str] = {}
        self._early: OrderedDict[str, tuple[float, list[Amendment]]] = OrderedDict()
        """Amendments that came before their transaction."""
        self._counted_elsewhere: OrderedDict[str, float] = OrderedDict()
        """Traces whose spans are to be left out, each with the time of its `Alias`."""
        self._uncounted: dict[tuple[int, int], tuple[list[Shape], list[Measured]]] = {}
        """By second and sign. Most are alike, so they are tallied together at the end."""
        self._changes = Changes()

    def restore(self, journals: Iterable[Journal]) -> None:
        for journal in sorted(journals, key=lambda journal: journal.commit):
            self._counted_elsewhere |= dict.fromkeys(journal.aliases, journal.at_s)
            for amendment in journal.early:
                self._early.setdefault(amendment.trace, (journal.at_s, []))[1].append(amendment)
            for blob in journal.transactions:
                transaction = decode_transaction(blob)
                key = transaction.key
                if key not in self._held:
                    self._by_trace.setdefault(transaction.trace, []).append(key)
                whole = (
                    not transaction.records or assemble(transaction.root, transaction.records).whole
                )
                self._hold(key, transaction, blob, whole, journal.at_s)
                self._due.pop(key, None)
                if transaction.counted < len(transaction.records):
                    self._due[key] = 0.0
                for trace in (transaction.trace, *self._held[key].aliases):
                    self._early.pop(trace, None)
                if not transaction.records:
                    self._forget(key)

    def note_loss(self, cause: str, records: int, at_s: float) -> None:
        self._changes.tallies[int(at_s)][LOST, cause] += records

    def add(self, record: Part | Alias, now_s: float) -> None:
        if isinstance(record, Call):
            self._add_calls(record, now_s)
        elif isinstance(record, Amendment):
            self._add_amendment(record, now_s)
        elif isinstance(record, Alias):
            self._leave_out_spans(record.trace, now_s)
        elif record.trace not in self._counted_elsewhere:
            self._add_calls(record, now_s)

    def _leave_out_spans(self, trace: str, now_s: float) -> None:
        if trace not in self._counted_elsewhere:
            self._counted_elsewhere[trace] = now_s
            self._changes.aliases.append(trace)
        if (key := f"{trace}:{Spans.root}") in self._by_trace.get(trace, ()):
            transaction = self._peek(key)
            self._changed.pop(key, None)
            self._drop(transaction)
            for record in transaction.records:
                if not isinstance(record, Spans):
                    self.add(record, now_s)

    def _add_calls(self, record: Call | Spans, now_s: float) -> None:
        key = f"{record.trace}:{record.root}"
        if key in self._changed or key in self._held:
            self._append(key, record, now_s)
        else:
            self._changed[key] = Transaction(record.trace, record.root, [record], now_s, 0, now_s)
            self._by_trace.setdefault(record.trace, []).append(key)
        for alias in record.aliases:
            self._by_alias[alias] = key
        if self._early:
            for trace in (record.trace, *record.aliases):
                for amendment in self._early.pop(trace, (0, []))[1]:
                    self._append(key, amendment, now_s)

    def _add_amendment(self, amendment: Amendment, now_s: float) -> None:
        if not amendment.trace:
            self.note_loss("unattached", 1, now_s)
            return
        siblings = self._by_trace.get(amendment.trace)
        # Of several, `_place_exceptions` will choose.
        key = siblings[-1] if siblings else self._by_alias.get(amendment.trace)
        if key and (key in self._changed or key in self._held):
            self._append(key, amendment, now_s)
            return
        waiting = self._early.setdefault(amendment.trace, (now_s, []))[1]
        if amendment not in waiting and len(waiting) < _ROOM_FOR_FAILURES:
            waiting.append(amendment)
            self._changes.early.append(amendment)

    def _peek(self, key: str) -> Transaction:
        return self._changed.get(key) or decode_transaction(self._held[key].blob)

    def _append(self, key: str, record: Part, now_s: float) -> None:
        transaction = self._changed[key] = self._peek(key)
        records = transaction.records
        if len(records) >= MAX_RECORDS:
            is_entry = isinstance(record, Call) and record.id == transaction.root
            if not (is_entry or (record.phase and len(records) < MAX_RECORDS + _ROOM_FOR_FAILURES)):
                self.note_loss("late", 1, now_s)
                return
        if transaction.counted == len(records):
            transaction.uncounted_since_s = now_s
        transaction.touched_s = now_s
        records.append(record)

    def settle(self, now_s: float) -> Changes:
        """Count what is ready, and return all that has changed since the last time."""
        for key in [key for key, due_s in self._due.items() if due_s <= now_s]:
            self._changed[key] = self._peek(key)
        for trace in {transaction.trace for transaction in self._changed.values()}:
            if len(self._by_trace[trace]) > 1:
                self._place_exceptions(trace, now_s)
                self._join_siblings(trace, now_s)
                self._join_with_spans(trace, now_s)
        changed, self._changed = self._changed, {}
        for key, transaction in changed.items():
            self._evaluate(key, transaction, now_s)
        self._expire(now_s)
        changes, self._changes = self._changes, Changes()
        for (second, sign), (shapes, calls) in self._uncounted.items():
            for shape, times in Counter(shapes).items():
                add_shape(changes.tallies[second], shape, sign * times)
            for measured, times in Counter(calls).items():
                add_measured(changes.tallies[second], measured, sign * times)
        self._uncounted.clear()
        return changes

    def oldest_needed_s(self, now_s: float) -> float:
        """Return the time before which no journal matters any more."""
        held = next(iter(self._held.values()), None)
        early = next(iter(self._early.values()), (now_s, []))
        alias_s = next(iter(self._counted_elsewhere.values()), now_s)
        return min(held.written_s if held else now_s, early[0], alias_s)

    def _evaluate(
        self, key: str, transaction: Transaction, now_s: float, *, force: bool = False
    ) -> None:
        assembled = assemble(transaction.root, transaction.records)
        if assembled.whole or force:
            due_s = now_s
        elif assembled.outcome in ("failed", "masked"):
            due_s = transaction.uncounted_since_s + FAILURE_TIMEOUT_S
        else:
            due_s = transaction.touched_s + PASS_TIMEOUT_S
        self._due.pop(key, None)
        news = len(transaction.records) - transaction.counted
        counts = news > 0 and due_s <= now_s
        if counts and assembled.entry is None and _is_only_late_calls(assembled):
            self.note_loss("late", news, now_s)
            self._drop(transaction)
            return
        if counts:
            if transaction.counted:
                self._take_back(transaction)
            self._count(assembled, 1)
            transaction.counted = len(transaction.records)
        elif news:
            self._due[key] = due_s
        blob = encode_transaction(transaction)
        self._hold(key, transaction, blob, assembled.whole, now_s)
        self._changes.transactions.append(blob)
        if counts:
            self._changes.counted.append(Counted(key, blob, assembled))

    def _take_back(self, transaction: Transaction) -> None:
        self._count(assemble(transaction.root, transaction.records[: transaction.counted]), -1)

    def _count(self, transaction: Assembled, sign: int) -> None:
        when = int(transaction.at_s), sign
        shapes, calls = self._uncounted.get(when) or self._uncounted.setdefault(when, ([], []))
        shapes.append(shape_of(transaction))
        calls += measure(transaction)

    def _drop(self, transaction: Transaction) -> None:
        if transaction.counted:
            self._take_back(transaction)
        self._forget(transaction.key)
        gone = Transaction(transaction.trace, transaction.root, [], transaction.touched_s)
        self._changes.transactions.append(encode_transaction(gone))
        self._changes.counted.append(Counted(transaction.key, b"", None))

    def _place_exceptions(self, trace: str, now_s: float) -> None:
        """Move each exception to the request that it fits best, of those that share a trace id.

        That request may come after the exception, and after another has been failed in its place.
        """
        keys = self._by_trace[trace]
        holders = [
            key
            for key in keys
            if (
                _loose_exceptions(self._changed[key])
                if key in self._changed
                else self._held[key].has_loose_exceptions
            )
        ][-_SIBLINGS_CONSIDERED:]
        if not holders:
            return
        likely = [*keys[-_SIBLINGS_CONSIDERED:], *(key for key in keys if key in self._changed)]
        for key in filter(self._changed.__contains__, holders):
            for span in {exception.span for exception in _loose_exceptions(self._changed[key])}:
                likely += self._that_mention(span, keys) if span else ()
        siblings = {key: self._peek(key) for key in dict.fromkeys([*holders, *likely])}
        indexes = {key: CallIndex(_calls_of(sibling)) for key, sibling in siblings.items()}
        for holder in holders:
            moved = set()
            for exception in _loose_exceptions(siblings[holder]):
                fits = {key: index.fit(exception) for key, index in indexes.items()}
                if fits[best := max(fits, key=fits.__getitem__)] > fits[holder]:
                    self._changed[best] = siblings[best]
                    self._append(best, exception, now_s)
                    moved.add(id(exception))
            if moved:
                transaction = self._changed[holder] = siblings[holder]
                if transaction.counted:
                    self._take_back(transaction)
                transaction.counted = 0
                transaction.records = [r for r in transaction.records if id(r) not in moved]

    def _that_mention(self, span: str, keys: list[str]) -> Iterable[str]:
        """Search the encoded ones, since a client may send thousands of requests under one id."""
        held, wanted = self._held, span.encode()
        found = (key for key in reversed(keys) if key in held and wanted in held[key].blob)
        return islice(found, _SIBLINGS_CONSIDERED)

    def _join_siblings(self, trace: str, now_s: float) -> None:
        keys = [
            k for k in self._by_trace[trace][-_SIBLINGS_CONSIDERED:] if not k.endswith(Spans.root)
        ]
        hosts = {
            key
            for key in keys
            if (exits_of(self._changed[key]) if key in self._changed else self._held[key].has_exits)
        }
        siblings = {key: self._peek(key) for key in keys} if hosts else {}
        for host, guest in permutations(list(siblings), 2):
            if not (host in hosts and host in siblings and guest in siblings):
                continue
            if records := merged_records(siblings[host], siblings[guest]):
                self._changed.pop(guest, None)
                self._drop(siblings.pop(guest))
                self._changed[host] = siblings[host]
                for record in records:
                    self._append(host, record, now_s)

    def _join_with_spans(self, trace: str, now_s: float) -> None:
        """Spans carry no id of ours, so all that shares their trace id is one transaction."""
        if (host := f"{trace}:{Spans.root}") in self._by_trace[trace]:
            for key in [key for key in self._by_trace[trace] if key != host]:
                guest = self._peek(key)
                self._changed.pop(key, None)
                self._drop(guest)
                for record in guest.records:
                    self._append(host, record, now_s)

    def _hold(
        self, key: str, transaction: Transaction, blob: bytes, whole: bool, now_s: float
    ) -> None:
        if old := self._held.pop(key, None):
            self._held_bytes -= len(old.blob) + _BOOKKEEPING_BYTES
        aliases: list[str] = []
        has_exits = is_amended = False
        for record in transaction.records:
            if isinstance(record, Call):
                aliases += record.aliases
                has_exits = has_exits or is_exit(record)
            else:
                is_amended = True
        is_loose = is_amended and bool(_loose_exceptions(transaction))
        keep_until_s = transaction.touched_s + (0 if whole else MAX_AGE_S)
        self._held[key] = _Held(blob, now_s, keep_until_s, tuple(aliases), has_exits, is_loose)
        self._held_bytes += len(blob) + _BOOKKEEPING_BYTES
        for alias in aliases:
            self._by_alias[alias] = key

    def _expire(self, now_s: float) -> None:
        while self._held:
            key, held = next(iter(self._held.items()))
            crowded = self._held_bytes > MAX_OPEN_BYTES
            if not crowded and held.written_s > now_s - AMENDABLE_S:
                break
            if key in self._due:
                self._evaluate(key, self._peek(key), now_s, force=True)
            elif not crowded and held.keep_until_s > now_s:
                # Journalled again, so that the older journals can go.
                self._evaluate(key, self._peek(key), now_s)
            else:
                self._forget(key)
        while (aliases := self._counted_elsewhere) and (
            len(aliases) > MAX_ALIASES or next(iter(aliases.values())) < now_s - AMENDABLE_S
        ):
            aliases.popitem(last=False)
        while self._early:
            trace, (since_s, amendments) = next(iter(self._early.items()))
            if since_s > now_s - AMENDABLE_S and len(self._early) <= MAX_EARLY_AMENDMENTS:
                break
            del self._early[trace]
            # An exception goes to every partition, so a miss here means nothing.
            if amendments[0].service is None:
                self.note_loss("late", len(amendments), now_s)

    def _forget(self, key: str) -> None:
        self._due.pop(key, None)
        if held := self._held.pop(key, None):
            self._held_bytes -= len(held.blob) + _BOOKKEEPING_BYTES
            for alias in held.aliases:
                if self._by_alias.get(alias) == key:
                    del self._by_alias[alias]
        trace = key.partition(":")[0]
        self._by_trace[trace].remove(key)
        if not self._by_trace[trace]:
            del self._by_trace[trace]


def _calls_of(transaction: Transaction) -> list[Call]:
    return [record for record in transaction.records if isinstance(record, Call)]


def _loose_exceptions(transaction: Transaction) -> list[Amendment]:
    """Return those that name none of its calls by id, and so may be another request's."""
    exceptions = [r for r in transaction.records if isinstance(r, Amendment) and r.service]
    ids = {call.id for call in _calls_of(transaction)} if exceptions else ()
    return [exception for exception in exceptions if exception.span not in ids]


def _is_only_late_calls(transaction: Assembled) -> bool:
    """Whether these calls outlived a transaction that has been counted and closed."""
    return all(call.flags & DETACHED for call in transaction.calls.values())
