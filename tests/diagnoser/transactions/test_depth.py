"""The work for a transaction is in step with its calls, however deeply they nest."""

import sys
from collections import Counter

import pytest

from meshsleuth.contracts.records import ABANDONED, Amendment, Call, Span, Spans
from meshsleuth.diagnoser.api.transaction_view import transaction_view
from meshsleuth.diagnoser.ingest.assembler import Assembler
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.storage.kept_transactions import index_entry_for
from meshsleuth.diagnoser.storage.renames import Renames
from meshsleuth.diagnoser.trace_files.diagnosis import Traces, diagnose_traces
from meshsleuth.diagnoser.transactions.assembly import decode_transaction

TRACE = "a" * 32
BAD = {"phase": "exception"}


def call(number, parent, service="web", operation="GET /", flags=0, took_ms=10.0, **more):
    ids = f"{1:016x}", f"{number:016x}", f"{parent:016x}" if parent else None
    return Call(TRACE, *ids, "header", flags, service, operation, None, 1.0, took_ms, **more)


def chain(depth, **more):
    return [call(n, n - 1, **more) for n in range(1, depth + 1)]


def with_leaves(depth, **more):
    leaves = [call(depth + n, n, "db", f"GET /{n}", **BAD) for n in range(1, depth + 1)]
    return chain(depth, **more) + leaves


def spans(depth, kind, service=lambda n: "web"):
    return [
        Span(f"{n:016x}", f"{n - 1:016x}" if n > 1 else None, service(n), "x", kind, n, 9**9 - n)
        for n in range(1, depth + 1)
    ]


def failed_spans(depth):
    made = spans(depth, "server", lambda n: f"s{n % 2}")
    for span in made:
        span.error = "boom"
    return [Spans(TRACE, 1.0, made)]


def calls_under_internal_spans(depth):
    seen = [call(depth + n, None, "db", span=f"{n:016x}") for n in range(1, depth + 1)]
    return [Spans(TRACE, 1.0, spans(depth, "internal")), *seen]


SHAPES = {
    "a-failure-at-the-bottom": lambda depth: chain(depth, **BAD),
    "time-outs": lambda depth: chain(depth, phase="no_response", flags=ABANDONED),
    "a-failure-beside-each-call": lambda depth: with_leaves(depth, **BAD),
    "an-absorbed-failure-beside-each-call": lambda depth: with_leaves(depth),
    "an-exception-in-each-call": lambda depth: [
        *chain(depth),
        *(Amendment(TRACE, "exception", "x", "web", span=f"{n + 1:016x}") for n in range(depth)),
    ],
    "a-wrong-value-passed-up": lambda depth: [
        *chain(depth, response_bytes=99),
        Amendment(TRACE, "content", "wrong"),
    ],
    "a-wrong-value-among-many-services": lambda depth: [
        *(call(n, n - 1, f"s{n}") for n in range(1, depth + 1)),
        Amendment(TRACE, "content", "wrong"),
    ],
    "spans": failed_spans,
    "calls-under-internal-spans": calls_under_internal_spans,
}


def from_records_to_answers(records):
    assembler = Assembler()
    for record in records:
        assembler.add(record, 1.0)
    (counted,) = [one for one in assembler.settle(1.0).counted if one.transaction]
    index_entry_for(counted.key, 0, counted.transaction)
    for method in ("origin", "ochiai"):
        diagnose_traces(Traces([counted.transaction], Counter()), None, Question(method=method))
    transaction_view(decode_transaction(counted.blob), Renames({}))


def lines_run(records):
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        from_records_to_answers(records)
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_twice_the_depth_takes_twice_the_steps(shape):
    assert lines_run(shape(400)) < 2.2 * lines_run(shape(200))


@pytest.mark.parametrize("shape", ["a-failure-at-the-bottom", "spans"])
def test_no_depth_overflows_the_stack(shape):
    from_records_to_answers(SHAPES[shape](3000))
