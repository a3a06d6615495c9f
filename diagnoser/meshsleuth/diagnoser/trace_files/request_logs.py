"""Tie a trace's log records to its calls, and list what is counted of them.

The calls that a request makes are not set between its lines, though the spans would allow it: a
record often has the time at which a collector read it, which the spans' clock cannot order.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from meshsleuth.contracts.records import Amendment, Call
from meshsleuth.diagnoser.counts.histograms import Measure, Series
from meshsleuth.diagnoser.counts.logs import LINES, REQUEST_EDGE, error_measures
from meshsleuth.diagnoser.spans.trees import Tree
from meshsleuth.diagnoser.trace_files.log_records import LogRecord
from meshsleuth.diagnoser.trace_files.log_store import LogStore
from meshsleuth.diagnoser.transactions.assembly import Assembled, assemble

type Lines = dict[str | None, list[LogRecord]]
"""By their call's id, in order of time. None has those that belong to no call of the trace."""


class RequestLogs:
    def __init__(self, store: LogStore) -> None:
        """Each trace's records are taken out of the store when the trace is assembled."""
        self._store = store
        self._lines: dict[str, Lines] = {}

    def assemble(self, trace: str, tree: Tree, calls: Sequence[Call]) -> Assembled:
        if not (records := self._store.by_trace.pop(trace, None)):
            return assemble(tree.root.id, calls)
        lines = self._lines[trace] = _lines_by_call(records, tree, calls)
        return assemble(tree.root.id, [*calls, *_amendments(lines, calls)])

    def measures(self, transactions: Sequence[Assembled]) -> dict[str, list[Measure]]:
        """Return what each trace adds to the histograms. Give all transactions, oldest first."""
        logging = [one for one in transactions if one.trace in self._lines]
        # A request is silent only if its service's log was exported, and at that time.
        services = {
            one.calls[call].service for one in logging for call in self._lines[one.trace] if call
        }
        shared: dict[Measure, Measure] = {}
        measures = {}
        for one in transactions if logging else ():
            lines = self._lines.pop(one.trace, {})
            found = list(_errors(one, lines))
            is_whole = not (self._store.overflowed or one.trace in self._store.cut_traces)
            is_covered = logging[0].at_s <= one.at_s <= logging[-1].at_s
            if is_whole and is_covered and one.outcome != "background":
                for call in one.calls.values():
                    if call.service in services and not call.is_caller_view:
                        found += _pairs(call, lines.get(call.id, ()))
            measures[one.trace] = [shared.setdefault(measure, measure) for measure in found]
        return measures


def _lines_by_call(records: Sequence[LogRecord], tree: Tree, calls: Sequence[Call]) -> Lines:
    served = {call.id: call for call in calls if not call.is_caller_view}
    owners: dict[str | None, Call] = {}
    for span in tree.top_down():
        owners[span.id] = served.get(span.id) or owners[span.parent]
    by_service: dict[str, list[Call]] = defaultdict(list)
    for call in sorted(served.values(), key=lambda call: call.at_s):
        by_service[call.service].append(call)
    lines: Lines = defaultdict(list)
    for record in sorted(records, key=lambda record: record.at_ns or math.inf):
        owner = owners.get(record.span)
        # A logger may know only the trace, or the span of the request's sender.
        if (own := by_service.get(record.service)) and not (
            owner and owner.service == own[0].service
        ):
            after = max(1, bisect_right(own, record.at_ns / 1e9, key=lambda call: call.at_s))
            owner = own[after - 1]
        lines[owner.id if owner else None].append(record)
    return lines


def _amendments(lines: Lines, calls: Sequence[Call]) -> Iterator[Amendment]:
    for call in calls:
        for line in () if call.is_caller_view else lines.get(call.id, ()):
            if line.exception and line.error:
                where = call.service, call.operation, call.id
                yield Amendment(
                    call.trace, "exception", line.exception, *where, frame=line.error.frame
                )


def _errors(transaction: Assembled, lines: Lines) -> Iterator[Measure]:
    for call_id, own in lines.items():
        for line in own:
            if line.error:
                service = transaction.calls[call_id].service if call_id else line.service
                yield from error_measures(service, None, line.error)


def _pairs(call: Call, lines: Sequence[LogRecord]) -> list[Measure]:
    """Each pair counts once, so that a longer loop changes nothing."""
    templates = [REQUEST_EDGE, *(line.template for line in lines), REQUEST_EDGE]
    series = Series(LINES, call.service, call.operation)
    return [(series, pair) for pair in dict.fromkeys(pairwise(templates))]
