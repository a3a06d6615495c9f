import pytest

from meshsleuth.contracts.records import ABANDONED
from meshsleuth.diagnoser.ranking.evidence import Question
from tests.diagnoser.records import diagnosed, tree

BAD = {"phase": "exception"}


def ranking(*trees, by="operation", method="origin", failures="any"):
    return diagnosed(trees, Question(by, method, failures)).ranking


def places(entries):
    return [(entry.rank, entry.service) for entry in entries]


def test_ochiai_on_the_matrix_of_the_papers_first_table():
    table = "111111 111111 111101 111100 111101 110000 111101 010100 101001 101001 111111"
    rows = table.split()
    runs = [
        tree(
            "c00",
            *(tree(f"c{n:02}") for n, row in enumerate(rows) if n and row[run] == "1"),
            phase="content" if run < 4 else None,
        )
        for run in range(6)
    ]

    entries = sorted(ranking(*runs, method="ochiai"), key=lambda entry: entry.service)

    expected = [0.816, 0.816, 0.894, 1, 0.894, 0.707, 0.894, 0.707, 0.577, 0.577, 0.816]
    assert [entry.score for entry in entries] == pytest.approx(expected, abs=5e-4)
    assert [entry.rank for entry in entries] == [5, 5, 2, 1, 2, 8, 2, 8, 10, 10, 5]
    assert all(entry.score == entry.ochiai for entry in entries)


def test_origin_separates_operations_that_always_run_together():
    failing = tree("web", tree("orders", tree("config"), tree("quotes", **BAD), **BAD), **BAD)

    assert {entry.rank for entry in ranking(failing, method="ochiai")} == {1}
    assert places(ranking(failing)) == [(1, "quotes")]


def test_a_failure_behind_a_passing_call_still_explains_one_above():
    assert places(ranking(tree("web", tree("orders", tree("db", **BAD)), **BAD))) == [(1, "db")]


def test_a_call_that_was_cancelled_after_its_siblings_error_is_not_blamed():
    cancelled = {"phase": "no_response", "flags": ABANDONED}
    slow = tree("ads", tree("db", **cancelled), **cancelled)

    assert places(ranking(tree("web", slow, tree("cart", **BAD), **BAD))) == [(1, "cart")]
    assert places(ranking(tree("web", slow, **BAD))) == [(1, "db")]


def test_visible_failures_leave_out_those_that_a_caller_absorbed():
    absorbed = tree("tips", tree("ads", **BAD))
    runs = [tree("web", absorbed)] * 5 + [tree("web", absorbed, tree("cart", **BAD), **BAD)]

    assert places(ranking(*runs)) == [(1, "ads"), (2, "cart")]
    assert places(ranking(*runs, failures="visible")) == [(1, "cart")]


def test_a_service_counts_once_in_a_transaction():
    twice = tree(
        "web", tree("db", operation="GET /a", **BAD), tree("db", operation="GET /b", **BAD)
    )

    (entry,) = ranking(twice, by="service")

    assert (entry.operation, entry.failed, entry.score) == (None, 1, 1)
