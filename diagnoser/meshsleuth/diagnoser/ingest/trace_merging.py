"""Sort out the transactions that share one trace id.

A client may send many requests under one id, so an exception must find the right one. A service
with no sidecar may forward the id but not our own header, so the next sidecar takes its call for a
new request, and the two halves must be joined. And spans carry no id of ours at all.
"""

from itertools import permutations

import msgspec

from meshsleuth.contracts.records import Call, Spans
from meshsleuth.diagnoser.ingest.changes import ChangeLog
from meshsleuth.diagnoser.ingest.open_transactions import (
    OpenTransactions,
    calls_of,
    exits_of,
    loose_exceptions,
)
from meshsleuth.diagnoser.transactions.amendments import CallIndex
from meshsleuth.diagnoser.transactions.assembly import Part, Transaction, assemble

_CLOCK_SLACK_S = 0.25
"""Two sidecars' times differ by how long their batches took to reach Redis."""
_SIBLINGS_CONSIDERED = 16
"""Bounds the work, which would grow with the square of the requests under one id."""


def merge_siblings(trace: str, open_ones: OpenTransactions, log: ChangeLog, now_s: float) -> None:
    _place_exceptions(trace, open_ones, log, now_s)
    _join_halves(trace, open_ones, now_s)
    _join_with_spans(trace, open_ones, now_s)


def _place_exceptions(
    trace: str, open_ones: OpenTransactions, log: ChangeLog, now_s: float
) -> None:
    """Move each exception to the request that it fits best.

    That request may come after the exception, and after another has been failed in its place.
    """
    keys, changed = open_ones.keys_of(trace), open_ones.changed
    holders = list(filter(open_ones.has_loose_exceptions, keys))[-_SIBLINGS_CONSIDERED:]
    if not holders:
        return
    likely = [*keys[-_SIBLINGS_CONSIDERED:], *(key for key in keys if key in changed)]
    for key in filter(changed.__contains__, holders):
        for span in {exception.span for exception in loose_exceptions(changed[key])}:
            likely += open_ones.that_mention(span, keys, _SIBLINGS_CONSIDERED) if span else ()
    siblings = {key: open_ones.get(key) for key in dict.fromkeys([*holders, *likely])}
    indexes = {key: CallIndex(calls_of(sibling)) for key, sibling in siblings.items()}
    for holder in holders:
        moved = set()
        for exception in loose_exceptions(siblings[holder]):
            fits = {key: index.fit(exception) for key, index in indexes.items()}
            if fits[best := max(fits, key=fits.__getitem__)] > fits[holder]:
                changed[best] = siblings[best]
                open_ones.append(best, exception, now_s)
                moved.add(id(exception))
        if moved:
            transaction = changed[holder] = siblings[holder]
            log.take_back(transaction)
            transaction.counted = 0
            transaction.records = [r for r in transaction.records if id(r) not in moved]


def _join_halves(trace: str, open_ones: OpenTransactions, now_s: float) -> None:
    newest = open_ones.keys_of(trace)[-_SIBLINGS_CONSIDERED:]
    keys = [key for key in newest if not key.endswith(Spans.root)]
    hosts = set(filter(open_ones.has_exits, keys))
    siblings = {key: open_ones.get(key) for key in keys} if hosts else {}
    for host, guest in permutations(list(siblings), 2):
        if not (host in hosts and host in siblings and guest in siblings):
            continue
        if records := _merged_records(siblings[host], siblings[guest]):
            open_ones.drop(siblings.pop(guest))
            open_ones.changed[host] = siblings[host]
            for record in records:
                open_ones.append(host, record, now_s)


def _join_with_spans(trace: str, open_ones: OpenTransactions, now_s: float) -> None:
    """Spans carry no id of ours, so all that shares their trace id is one transaction."""
    if (host := f"{trace}:{Spans.root}") in open_ones.keys_of(trace):
        for key in [key for key in open_ones.keys_of(trace) if key != host]:
            open_ones.drop(guest := open_ones.get(key))
            for record in guest.records:
                open_ones.append(host, record, now_s)


def _merged_records(host: Transaction, guest: Transaction) -> list[Part] | None:
    """Return the guest's records as part of the host, if it ran within one of the host's exits."""
    assembled = assemble(guest.root, guest.records)
    entry = assembled.entry
    if entry is None or not assembled.whole:
        return None
    entries = (r for r in host.records if isinstance(r, Call) and r.id == host.root)
    if any((own.service, own.operation) == (entry.service, entry.operation) for own in entries):
        return None
    exit_call = next((call for call in exits_of(host) if _encloses(call, entry)), None)
    if exit_call is None:
        return None
    moved = {"parent": exit_call.id, "link": "header", "caller": exit_call.service}
    return [
        msgspec.structs.replace(record, **moved)
        if isinstance(record, Call) and record.id == guest.root
        else record
        for record in guest.records
    ]


def _encloses(outer: Call, inner: Call) -> bool:
    spare_s = ((outer.duration_ms or 0) - (inner.duration_ms or 0)) / 1000
    return (
        inner.service != outer.caller
        and spare_s >= 0
        and -_CLOCK_SLACK_S <= outer.at_s - inner.at_s <= spare_s + _CLOCK_SLACK_S
    )
