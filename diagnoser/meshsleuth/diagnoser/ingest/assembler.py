"""Turn one partition's records into counts. No I/O: time and records are handed in.

A step has two parts. `add` files each record under its open transaction. `settle` then looks at
every transaction that has changed: one that is whole is counted at once, and one that lacks records
waits a little. A counted transaction stays open for a minute. If a late record changes it, its old
counts are taken back and its new ones added. So failures show at once, and nothing counts twice.

`open_transactions.py` has the states of a transaction. Two kinds of record may have to wait outside
them: an amendment that comes before its transaction, and an alias that comes before its spans.
"""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from meshsleuth.contracts.records import DETACHED, Alias, Amendment, Call, Sample, Spans
from meshsleuth.diagnoser.ingest.changes import ChangeLog, Changes, Counted, Journal
from meshsleuth.diagnoser.ingest.open_transactions import ROOM_FOR_FAILURES, OpenTransactions
from meshsleuth.diagnoser.ingest.trace_merging import merge_siblings
from meshsleuth.diagnoser.transactions.assembly import (
    Assembled,
    Part,
    Transaction,
    assemble,
    encode_transaction,
)

AMENDABLE_S = 60.0
"""Covers OpenTelemetry's batches, which leave every 5 s, and their retries."""
FAILURE_TIMEOUT_S = 1.0
"""Five of a sidecar's flushes: a record that is on its way has come by then."""
PASS_TIMEOUT_S = 5.0
"""How long a transaction that lacks records waits before it shows as failed or incomplete.
Sidecars send every 200 ms. A failure is news at once, while an incomplete pass can wait."""
MAX_OPEN_BYTES = 24 * 2**20
MAX_EARLY_AMENDMENTS = 5_000
MAX_ALIASES = 20_000


class _Early(NamedTuple):
    since_s: float
    amendments: list[Amendment]


class Assembler:
    def __init__(self) -> None:
        self._log = ChangeLog()
        self._open = OpenTransactions(self._log)
        self._early: OrderedDict[str, _Early] = OrderedDict()
        """By trace id, the amendments that came before their transaction."""
        self._counted_elsewhere: OrderedDict[str, float] = OrderedDict()
        """Traces whose spans are to be left out, each with the time of its `Alias`."""

    def restore(self, journals: Iterable[Journal]) -> None:
        for journal in sorted(journals, key=lambda journal: journal.commit):
            self._counted_elsewhere |= dict.fromkeys(journal.aliases, journal.at_s)
            for amendment in journal.early:
                early = self._early.setdefault(amendment.trace, _Early(journal.at_s, []))
                early.amendments.append(amendment)
            for blob in journal.transactions:
                for trace in self._open.restore(blob, journal.at_s):
                    self._early.pop(trace, None)

    def note_loss(self, cause: str, records: int, at_s: float) -> None:
        self._log.note_loss(cause, records, at_s)

    def note_sample(self, sample: Sample) -> None:
        self._log.note_sample(sample)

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
            self._log.changes.aliases.append(trace)
        if (key := f"{trace}:{Spans.root}") in self._open:
            self._open.drop(transaction := self._open.get(key))
            for record in transaction.records:
                if not isinstance(record, Spans):
                    self.add(record, now_s)

    def _add_calls(self, record: Call | Spans, now_s: float) -> None:
        key = self._open.add(record, now_s)
        for trace in (record.trace, *record.aliases) if self._early else ():
            if early := self._early.pop(trace, None):
                for amendment in early.amendments:
                    self._open.append(key, amendment, now_s)

    def _add_amendment(self, amendment: Amendment, now_s: float) -> None:
        if not amendment.trace:
            self.note_loss("unattached", 1, now_s)
            return
        siblings = self._open.keys_of(amendment.trace)
        # Of several, `merge_siblings` will choose.
        key = siblings[-1] if siblings else self._open.key_of_alias(amendment.trace)
        if key and key in self._open:
            self._open.append(key, amendment, now_s)
            return
        waiting = self._early.setdefault(amendment.trace, _Early(now_s, [])).amendments
        if amendment not in waiting and len(waiting) < ROOM_FOR_FAILURES:
            waiting.append(amendment)
            self._log.changes.early.append(amendment)

    def settle(self, now_s: float) -> Changes:
        """Count what is ready, and return all that has changed since the last time."""
        open_ones = self._open
        for key in [key for key, due_s in open_ones.waiting.items() if due_s <= now_s]:
            open_ones.changed[key] = open_ones.get(key)
        for trace in {transaction.trace for transaction in open_ones.changed.values()}:
            if len(open_ones.keys_of(trace)) > 1:
                merge_siblings(trace, open_ones, self._log, now_s)
        changed, open_ones.changed = open_ones.changed, {}
        for key, transaction in changed.items():
            self._count_or_wait(key, transaction, now_s)
        self._close_old_transactions(now_s)
        self._forget_old_records(now_s)
        return self._log.take()

    def oldest_needed_s(self, now_s: float) -> float:
        """Return the time before which no journal matters any more."""
        oldest, early = self._open.oldest(), next(iter(self._early.values()), None)
        alias_s = next(iter(self._counted_elsewhere.values()), now_s)
        return min(
            oldest[1].written_s if oldest else now_s, early.since_s if early else now_s, alias_s
        )

    def _count_or_wait(
        self, key: str, transaction: Transaction, now_s: float, *, force: bool = False
    ) -> None:
        assembled = assemble(transaction.root, transaction.records)
        if assembled.whole or force:
            due_s = now_s
        elif assembled.outcome in ("failed", "masked"):
            due_s = transaction.uncounted_since_s + FAILURE_TIMEOUT_S
        else:
            due_s = transaction.touched_s + PASS_TIMEOUT_S
        self._open.waiting.pop(key, None)
        news = len(transaction.records) - transaction.counted
        counts = news > 0 and due_s <= now_s
        if counts and assembled.entry is None and _is_only_late_calls(assembled):
            self.note_loss("late", news, now_s)
            self._open.drop(transaction)
            return
        if counts:
            self._log.take_back(transaction)
            self._log.count(assembled)
            transaction.counted = len(transaction.records)
        elif news:
            self._open.waiting[key] = due_s
        blob = encode_transaction(transaction)
        self._open.hold(key, transaction, blob, assembled.whole, now_s)
        self._log.changes.transactions.append(blob)
        if counts:
            self._log.changes.counted.append(Counted(key, blob, assembled))

    def _close_old_transactions(self, now_s: float) -> None:
        while oldest := self._open.oldest():
            key, held = oldest
            is_crowded = self._open.held_bytes > MAX_OPEN_BYTES
            if not is_crowded and held.written_s > now_s - AMENDABLE_S:
                break
            if key in self._open.waiting:
                self._count_or_wait(key, self._open.get(key), now_s, force=True)
            elif not is_crowded and held.keep_until_s > now_s:
                # Journalled again, so that the older journals can go.
                self._count_or_wait(key, self._open.get(key), now_s)
            else:
                self._open.forget(key)

    def _forget_old_records(self, now_s: float) -> None:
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


def _is_only_late_calls(transaction: Assembled) -> bool:
    """Whether these calls outlived a transaction that has been counted and closed."""
    return all(call.flags & DETACHED for call in transaction.calls.values())
