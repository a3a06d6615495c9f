import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.contracts.records import DETACHED, Amendment
from meshsleuth.diagnoser.counts.tallies import EDGE, LOST, TOTAL, Tally
from meshsleuth.diagnoser.ingest import assembler as limits
from meshsleuth.diagnoser.ingest.assembler import Assembler
from meshsleuth.diagnoser.ingest.changes import Journal
from meshsleuth.diagnoser.ingest.open_transactions import MAX_RECORDS
from tests.diagnoser.records import records_of, tree

CHAIN = tree("web", tree("orders", tree("quotes")), tree("config"))


class Rig:
    """An assembler, with what a partition would store for it."""

    def __init__(self):
        self.assembler = Assembler()
        self.now_s = 1000.0
        self.tally = Tally()
        self.journals = []
        self.commits = 0

    def step(self, *records, after_s=0.3):
        self.now_s += after_s
        self.commits += 1
        for record in records:
            self.assembler.add(copy.copy(record), self.now_s)
        changes = self.assembler.settle(self.now_s)
        for tally in changes.tallies.values():
            self.tally.add(tally)
        self.journals.append(Journal(self.commits, self.now_s, changes.transactions, changes.early))
        oldest_s = self.assembler.oldest_needed_s(self.now_s)
        self.journals = [journal for journal in self.journals if journal.at_s >= oldest_s]
        return {key[1]: n for key, n in self.tally.items() if key[0] == TOTAL and n > 0}

    def crash(self):
        self.assembler = Assembler()
        self.assembler.restore(self.journals)


def test_a_whole_transaction_counts_at_once():
    assert Rig().step(*records_of(CHAIN)) == {"passed": 1}


@given(st.integers(0, 6))
def test_any_lost_record_makes_it_incomplete_until_it_turns_up(lost):
    rig, records = Rig(), records_of(CHAIN)
    straggler = records.pop(lost)

    assert rig.step(*records) == {}
    assert rig.step(after_s=limits.PASS_TIMEOUT_S) == {"incomplete": 1}
    for _ in range(5):
        rig.step(after_s=61)
        rig.crash()
    assert rig.step(straggler) == {"passed": 1}


def test_a_failure_shows_while_the_entry_call_still_hangs():
    rig, records = Rig(), records_of(tree("web", tree("db", phase="exception")))

    rig.step(*records[:-1])

    assert rig.step(after_s=limits.FAILURE_TIMEOUT_S) == {"failed": 1}
    assert rig.step(records[-1], after_s=20) == {"masked": 1}


def test_a_verdict_amends_for_a_minute_and_is_late_after_that():
    rig, first, second = Rig(), records_of(CHAIN), records_of(CHAIN)
    rig.step(*first, *second)

    assert rig.step(Amendment(first[0].trace, "content", ""), after_s=59) == {
        "passed": 1,
        "failed": 1,
    }
    rig.step(after_s=2)
    rig.step(Amendment(second[0].trace, "content", ""))
    assert rig.step(after_s=61) == {"passed": 1, "failed": 1}
    assert rig.tally[LOST, "late"] == 1


def test_a_call_that_outlives_its_closed_transaction_is_late_not_a_new_one():
    rig, records = Rig(), records_of(tree("web", tree("mail", flags=DETACHED)))
    records[-1].children = 0
    rig.step(records[-1])
    rig.step(after_s=61)

    rig.step(*records[:-1])

    assert rig.step(after_s=10) == {"passed": 1}
    assert rig.tally[LOST, "late"] == 2


def test_a_transaction_past_the_size_cap_is_never_a_pass():
    rig = Rig()
    rig.step(*records_of(tree("web", *[tree("db")] * MAX_RECORDS)))
    assert rig.step(after_s=10) == {"incomplete": 1}


def test_memory_is_given_back(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_BYTES", 20_000)
    rig = Rig()
    for _ in range(50):
        rig.step(*records_of(CHAIN), *records_of(CHAIN)[1:])
    assert len(rig.journals) < 20

    rig.step(after_s=10)
    assert rig.step(after_s=1000) == {"passed": 50, "incomplete": 50}
    assert not any(journal.transactions for journal in rig.journals)


@given(st.data())
def test_counts_do_not_depend_on_order_timing_or_crashes(data):
    failing = tree("web", tree("orders", tree("quotes", phase="exception")), phase="exception")
    records = [
        *records_of(failing),
        *(rejected := records_of(CHAIN)),
        *(thrown := records_of(CHAIN)),
    ]
    records.append(Amendment(rejected[0].trace, "content", "wrong"))
    records.append(Amendment(thrown[0].trace, "exception", "boom", "quotes"))
    calm, rough = Rig(), Rig()
    assert calm.step(*records) == {"failed": 2, "masked": 1}

    for record in data.draw(st.permutations(records)):
        rough.step(record, after_s=data.draw(st.sampled_from([0, 0.3, 1, 2])))
        if data.draw(st.booleans()):
            rough.crash()
    rough.step(after_s=10)

    assert {key: count for key, count in rough.tally.items() if count} == calm.tally


@pytest.mark.parametrize("clue", ["call", "parent-span", "operation", "service"])
@given(st.data())
def test_an_exception_fails_the_request_that_it_names_among_those_of_one_trace(clue, data):
    first = records_of(tree("shop" if clue == "service" else "web", operation="GET /a"))
    second = records_of(tree("web", operation="GET /b" if clue == "operation" else "GET /a"))
    second[0].trace, first[0].span = first[0].trace, "f" * 16
    span = {"call": first[0].id, "parent-span": first[0].span}.get(clue)
    exception = Amendment(first[0].trace, "exception", "boom", first[0].service, "GET /a", span)
    first[0].caller = "the first"
    rig = Rig()

    for record in data.draw(st.permutations([*first, *second, exception])):
        if data.draw(st.booleans()):
            rig.assembler.add(record, rig.now_s)
            continue
        rig.step(record)
        if data.draw(st.booleans()):
            rig.crash()

    assert rig.step(after_s=10) == {"passed": 1, "failed": 1}
    results = {edge.caller: edge.result for edge in rig.tally.edges()}
    assert results == {"the first": "fail", None: "pass"}


def test_an_exception_finds_its_call_among_many_requests_of_one_trace():
    rig, requests = Rig(), [records_of(tree("web"))[0] for _ in range(100)]
    for request in requests:
        request.trace = requests[0].trace
    requests[0].caller = "the first"
    rig.step(*requests)

    rig.step(Amendment(requests[0].trace, "exception", "boom", "web", span=requests[0].id))

    assert rig.tally[EDGE, "the first", "web", "GET /", "fail"] == 1
