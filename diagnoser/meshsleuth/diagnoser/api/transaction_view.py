"""Turn a stored transaction into what the API shows."""

from meshsleuth.contracts.api.transactions import CallView, TransactionView
from meshsleuth.contracts.records import (
    ABANDONED,
    CONTESTED,
    ONE_WAY,
    REPORTED,
    UNAWAITED,
    WAITED,
    Call,
)
from meshsleuth.diagnoser.storage.renames import Renames
from meshsleuth.diagnoser.storage.windows import as_moment
from meshsleuth.diagnoser.transactions.assembly import Assembled, Transaction
from meshsleuth.diagnoser.transactions.origins import origins_of


def _in_tree_order(transaction: Assembled) -> list[Call]:
    ordered: list[Call] = []
    heads = (call for call in transaction.calls.values() if call.parent not in transaction.calls)
    pending = sorted(heads, key=lambda call: call.parent is None)
    while pending:
        ordered.append(pending.pop())
        pending += reversed(transaction.children.get(ordered[-1].id, ()))
    return ordered


def _rounded(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else round(milliseconds, 3)


def _offset_ms(transaction: Assembled, call: Call) -> float | None:
    offset_ms = transaction.as_its_caller_saw(call).offset_ms
    parent = transaction.calls.get(call.parent or "")
    if offset_ms is not None or not (parent and call.flags & UNAWAITED):
        return offset_ms
    # No one sidecar saw both a message's publishing and its work.
    between_ends_ms = (call.at_s - parent.at_s) * 1000
    return max(0.0, between_ends_ms - (call.duration_ms or 0) + (parent.duration_ms or 0))


def transaction_view(stored: Transaction, renames: Renames) -> TransactionView:
    transaction = renames.assemble(stored)
    origins = {call.id for call in origins_of(transaction)}
    calls = []
    for call in _in_tree_order(transaction):
        caller_view = transaction.caller_views.get(call.id)
        flags = call.flags | (caller_view.flags if caller_view else 0)
        calls.append(
            CallView(
                id=call.id,
                parent=call.parent,
                link=call.shown_link,
                reported=bool(call.flags & REPORTED),
                service=call.service,
                operation=call.operation,
                caller=call.caller,
                protocol=call.protocol,
                error_code=call.error_code,
                instance=call.instance,
                statement=call.statement,
                status=call.status,
                grpc_status=call.grpc_status,
                offset_ms=_rounded(_offset_ms(transaction, call)),
                duration_ms=_rounded(call.duration_ms),
                caller_duration_ms=_rounded(caller_view.duration_ms if caller_view else None),
                own_ms=_rounded(transaction.own_ms(call)),
                request_bytes=call.request_bytes,
                response_bytes=call.response_bytes,
                verdict="fail" if call.phase else "pass",
                phase=call.phase,
                reason=call.reason,
                exception=call.exception,
                frame=call.frame,
                fields=None if call.fields is None else list(call.fields),
                origin=call.id in origins,
                skipped_checks=call.skipped_checks,
                faults=list(call.faults),
                abandoned=bool(flags & ABANDONED),
                contested=bool(flags & CONTESTED),
                one_way=bool(flags & ONE_WAY),
                blocking=bool(flags & WAITED),
                idempotency_key=call.idempotency_key,
            )
        )
    return TransactionView(
        id=stored.trace,
        verdict=transaction.verdict,
        masked=transaction.outcome == "masked",
        background=transaction.outcome == "background",
        time=as_moment(transaction.at_s),
        complete=transaction.whole,
        chosen_by=transaction.entry.chosen_by if transaction.entry else None,
        aliases=sorted({alias for call in transaction.calls.values() for alias in call.aliases}),
        calls=calls,
    )
