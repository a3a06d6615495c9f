"""A read that loses its index is found, though it takes only a few milliseconds more."""

import random

import pytest

from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.counts.histograms import WORKLOAD, Series, time_bucket
from meshsleuth.diagnoser.counts.tallies import profile_of
from meshsleuth.diagnoser.ranking.evidence import Question
from tests.diagnoser.records import START_S, assembled, culprits, diagnosed, tally_of, tree

COUNT = "SELECT COUNT(*) FROM orders WHERE product_id = ?"
LOOKUP = "SELECT * FROM orders WHERE id = ?"
REPORT = "SELECT sum(total) FROM orders"


def query(statement, own_ms, **details):
    details |= {"statement": statement, "protocol": "postgres", "status": None}
    return tree("db", operation=f"{statement.split()[0]} orders", own_ms=own_ms, **details)


def page(count_ms=1, lookup_ms=1, statement=COUNT, **details):
    return tree("web", *[query(LOOKUP, lookup_ms)] * 3, query(statement, count_ms, **details))


def ranked(pages):
    """Ten pages come in a second, and the baseline is learned from them."""
    return diagnosed(pages, Question())


@pytest.mark.parametrize("slow_ms", [8, 15])
@pytest.mark.parametrize(("calm", "slow"), [(100, 50), (2000, 50), (103, 2000)])
def test_it_is_found_with_its_start_however_long_the_calm_and_the_incident(calm, slow, slow_ms):
    (entry,) = ranked([page()] * calm + [page(slow_ms)] * slow).ranking

    assert (entry.service, entry.role, entry.until) == ("db", "culprit", None)
    assert f"took {slow_ms} ms" in entry.why
    assert "usually takes 1 ms" in entry.why
    assert entry.since.timestamp() == pytest.approx(START_S + calm / 10, abs=1)


def test_a_statement_that_always_takes_as_long_is_no_evidence():
    def with_report(count_ms):
        return tree("web", query(LOOKUP, 1), query(REPORT, 15), query(COUNT, count_ms))

    (entry,) = ranked([with_report(1)] * 100 + [with_report(15)] * 50).ranking

    assert [fact.text for fact in entry.evidence] == [COUNT]
    assert entry.since.timestamp() == pytest.approx(START_S + 10, abs=1)


def test_a_few_strays_in_a_young_baseline_do_not_hide_it():
    pages = ([page()] * 14 + [page(15)]) * 4 + [page()] * 10 + [page(15)] * 40

    assert culprits(ranked(pages)) == ["db"]


def test_a_second_incident_is_found_and_is_the_one_that_is_told():
    pages = [page()] * 100 + [page(15)] * 200 + [page()] * 100 + [page(15)] * 50

    (entry,) = ranked(pages).ranking

    assert entry.until is None
    assert entry.since.timestamp() == pytest.approx(START_S + 40, abs=1)
    assert "100% of 50 calls of one statement" in entry.why


WRITE = "INSERT INTO orders VALUES (?)"
REPORTS = tree("web", query(LOOKUP, 1), query(COUNT, 15), operation="GET /reports")


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param([page()] * 100 + [page(4)] * 100, id="a-little-slower"),
        pytest.param([page(3)] * 100 + [page(18, 5)] * 2000, id="a-busy-database"),
        pytest.param([page()] * 100 + [page(15)] * 20 + [page()] * 50, id="a-pause"),
        pytest.param([page(15)] * 40 + [page()] * 2000, id="a-cold-cache"),
        pytest.param([page()] * 100 + [page(15, response_bytes=90_000)] * 100, id="more-rows"),
        pytest.param(
            [page(statement=WRITE)] * 100 + [page(15, statement=WRITE)] * 100, id="a-slow-disk"
        ),
        pytest.param(
            ([page()] * 49 + [REPORTS]) * 4 + [REPORTS] * 100,
            id="more-of-a-page-with-slow-parameters",
        ),
        pytest.param([page(0.3 + n / 200) for n in range(3000)], id="a-table-that-grows"),
    ],
)
def test_an_innocent_rise_is_no_incident(pages):
    assert ranked(pages).status == "healthy"


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("seed", range(5))
def test_a_read_that_is_slow_for_some_parameters_is_no_incident(share, seed):
    rng = random.Random(seed)

    assert ranked([page(15 if rng.random() < share else 1) for _ in range(600)]).status == "healthy"


def slow_calls_learned(seconds):
    learner, baseline = Learner(), {}
    for pages in seconds:
        baseline |= learner.learn(baseline, profile_of(tally_of(assembled(pages))), failures=False)
    usual = baseline[Series(WORKLOAD, "db", "SELECT orders")]
    return sum(count for value, count in usual.items() if value[-1] > time_bucket(10))


@pytest.mark.parametrize(("lookup_ms", "learned"), [(5, 1000), (1, 0)])
def test_a_slower_read_becomes_usual_only_with_the_rest_of_its_database(lookup_ms, learned):
    seconds = [[page(3)] * 10] * 10 + [[page(18, lookup_ms)] * 10] * 100

    assert slow_calls_learned(seconds) == learned


@pytest.mark.parametrize("length_s", range(10, 18))
def test_no_call_of_an_incident_is_learned_wherever_in_a_trial_it_ends(length_s):
    calm, edge = [[page(2)] * 3] * 20, [[page(2), page(2), page(18)]]
    incident = [[page(14), page(18), page(30)]] * length_s

    assert slow_calls_learned(calm + edge + incident + edge + calm) == 0
