"""How `show` draws a transaction."""

import pytest

from meshsleuth.cli.output import terminal
from meshsleuth.cli.output.transaction import print_transaction
from meshsleuth.contracts.api.call_folding import folded
from meshsleuth.diagnoser.api.transaction_view import transaction_view
from meshsleuth.diagnoser.storage.renames import Renames
from meshsleuth.diagnoser.transactions.assembly import Transaction
from tests.diagnoser.records import records_of, tree


def view_of(root):
    records = records_of(root)
    return transaction_view(Transaction(records[0].trace, records[0].root, records, 0), Renames({}))


def lines_of(transaction):
    with terminal.console().capture() as capture:
        print_transaction(transaction)
    return capture.get().splitlines()


A, B, FAILED_A = tree("a"), tree("b"), tree("a", phase="exception")


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        pytest.param([A] * 200, "200a", id="n-plus-one"),
        pytest.param([B, *[A, B] * 50], "50b 50a 1b", id="a-loop-of-two"),
        pytest.param([A, B, A], "1a 1b 1a", id="no-run"),
        pytest.param([A, A, FAILED_A, A], "2a 1a 1a", id="a-failure-stands-alone"),
        pytest.param([tree("a", B, B)] * 3, "3a 6b", id="with-their-own-calls"),
        pytest.param([tree("a", B), tree("a", FAILED_A)], "1a 1b 1a 1a", id="unlike-below"),
    ],
)
def test_repeated_calls_are_folded(children, expected):
    _, *rows = folded(view_of(tree("web", *children)).calls)

    assert " ".join(f"{len(row.calls)}{row.calls[0].service}" for row in rows) == expected


def test_a_failure_is_shown_with_all_that_is_known_of_it():
    stock = tree("stock", tree("db", operation="SELECT items", status=None, phase="exception"))
    stock.phase, stock.status = "exception", 500
    transaction = view_of(tree("web", stock, A, A))
    _, stock, db, *_ = transaction.calls
    stock.exception, stock.frame, stock.instance = "E: [b]\x1b[2J\n", "x.py:1 in f", "stock-2"
    db.statement, db.error_code, db.reason, db.link = "SELECT ?", "42P01", "no table", "inferred"

    assert lines_of(transaction)[1:] == [
        "It has 5 calls, and ended at 1970-01-01 00:16:40 UTC. "
        "The failure starts at db SELECT items.",
        "",
        "web GET /  5 ms  status 200",
        "├─ stock GET /  on stock-2  2 ms  status 500, failed",
        "│  │   exception: E: [b] [2J ",
        "│  │   at x.py:1 in f",
        "│  └─ db SELECT items  1 ms  error 42P01, failed  (guessed link)"
        "  <- the failure starts here",
        "│         statement: SELECT ?",
        "│         reason: no table",
        "└─ 2x a GET /  2 ms in all, the longest 1 ms  status 200",
    ]


def test_a_very_deep_tree_stays_on_the_screen():
    transaction = view_of(A)
    transaction.calls = [
        transaction.calls[0].model_copy(update={"id": str(n), "parent": str(n - 1)})
        for n in range(1500)
    ]

    _, _, _, *lines = lines_of(transaction)

    assert len(lines) == 1500
    assert "its caller's record is missing" in lines[0]
    assert "[depth 1499] a GET /" in lines[-1]
    assert max(map(len, lines)) < 100
