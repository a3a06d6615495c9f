"""Build the records that sidecars would send."""

from collections import Counter
from itertools import count
from types import SimpleNamespace

from msgspec.structs import replace

from meshsleuth.contracts.records import CALLER_VIEW, PAIRED, Call
from meshsleuth.diagnoser.counts.tallies import tally_of
from meshsleuth.diagnoser.trace_files.diagnosis import Traces, diagnose_traces
from meshsleuth.diagnoser.transactions.assembly import assemble

START_S = 1000.0
_numbers = count(1)


def tree(service, *children, phase=None, operation="GET /", flags=0, **details):
    """`details` may give own_ms, gap_ms, together, and any field of a `Call`.

    Its calls are made in turn, or all at once if `together`. With `gives_up_ms`, it ends then.
    """
    usual = {"own_ms": 1.0, "gap_ms": 0.0, "status": 200, "together": False, "gives_up_ms": None}
    timing = {name: details.pop(name, value) for name, value in usual.items()}
    identity = {"service": service, "operation": operation, "phase": phase, "flags": flags}
    return SimpleNamespace(**identity, children=children, fields=details, **timing)


def records_of(root_node, at_s=1000.0):
    """Return both views of each call, the entry call last."""
    trace, root = f"{next(_numbers):032x}", f"{next(_numbers):016x}"
    records = []

    def visit(node, call_id, parent, caller, offset_ms):
        waited_ms = 0.0
        for child in node.children:
            start_ms = 0.0 if node.together else waited_ms
            took_ms = visit(child, f"{next(_numbers):016x}", call_id, node.service, start_ms)
            waited_ms = max(waited_ms, start_ms + took_ms)
        duration_ms = node.gives_up_ms or waited_ms + node.own_ms
        views = [(PAIRED if parent else 0, duration_ms, len(node.children), None)]
        if parent:
            views.append((PAIRED | CALLER_VIEW, duration_ms + node.gap_ms, 0, offset_ms))
        for view, took_ms, made, offset in views:
            link = "header" if parent else "entry"
            identity = (trace, root, call_id, parent, link, view | node.flags)
            names = (node.service, node.operation, caller)
            result = (at_s, took_ms, node.status, node.phase, None, made, offset)
            records.append(replace(Call(*identity, *names, *result), **node.fields))
        return duration_ms + node.gap_ms

    visit(root_node, root, None, None, None)
    return records


def assembled(trees, start_s=START_S, per_s=10):
    all_records = (records_of(one, start_s + n / per_s) for n, one in enumerate(trees))
    return [assemble(records[-1].root, records) for records in all_records]


def diagnosed(trees, question, baseline=None):
    usual = None if baseline is None else tally_of(assembled(baseline))
    return diagnose_traces(Traces(assembled(trees), Counter()), usual, question)


def culprits(ranking):
    return [entry.service for entry in ranking.ranking if entry.role == "culprit"]
