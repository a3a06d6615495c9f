"""Join the two halves of a transaction that passed through a service with no sidecar.

Such a service may forward the trace id, but never gets our own header. The next sidecar then
takes its call for a new outside request with the same trace id.
"""

import msgspec

from meshsleuth.contracts.records import CALLER_VIEW, PAIRED, Call
from meshsleuth.diagnoser.transactions.assembly import Part, Transaction, assemble

_CLOCK_SLACK_S = 0.25


def is_exit(call: Call) -> bool:
    """Whether this call carried the trace id out of the mesh."""
    return call.flags & (CALLER_VIEW | PAIRED) == CALLER_VIEW and call.link == "header"


def exits_of(transaction: Transaction) -> list[Call]:
    return [call for call in transaction.records if isinstance(call, Call) and is_exit(call)]


def merged_records(host: Transaction, guest: Transaction) -> list[Part] | None:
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
