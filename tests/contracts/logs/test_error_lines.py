import json

import pytest

from meshsleuth.contracts.logs import grouping
from meshsleuth.contracts.logs.error_counts import (
    GROUP_KEPT_S,
    MAX_GROUPS,
    MAX_GROUPS_PER_S,
    OTHER_ERRORS,
    ErrorCounts,
)
from meshsleuth.contracts.records import LoggedError
from tests.contracts.logs.reading import entries_in, errors_in

PG = "2030-01-31 12:00:00.123 UTC [77]"
RABBIT = "2030-01-31 12:00:00.123456+00:00 [error] <0.801.0>"


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("ERROR no price", "no price"),
        ("ERROR:root:no price", "root:no price"),
        ("2030-01-31 12:00:00,123 - shop - CRITICAL - no price", "no price"),
        ("12:00:00.123 [pool-1-thread-7] ERROR shop.Cart - no price", "shop.Cart - no price"),
        ("2030-01-31T12:00:00Z ERROR 1 --- [shop] [exec-1] a.B : no price", "a.B : no price"),
        ("[2030-01-31 12:00:00,123: ERROR/MainProcess] no price", "no price"),
        ("[2030-01-31 12:00:00 +0000] [1] [ERROR] Worker (pid:9) died", "Worker (pid:?) died"),
        ("[2030-01-31 12:00:00] production.ERROR: no price", "no price"),
        ("E, [2030-01-31T12:00:00.1 #8] ERROR -- : no price", "no price"),
        ("E0131 12:00:00.123456       1 cart.go:17] no price", "no price"),
        ("[12:00:00 FTL] no price", "no price"),
        ("2030-01-31T12:00:00Z\terror\tno price", "no price"),
        ("fail: Shop.Cart[0]\n      no price", "no price"),
        ('time=12:00 level=error msg="no price" err="closed" user=ann', "no price: closed"),
        (json.dumps({"level": 50, "msg": "no price"}), "no price"),
        (json.dumps({"severity": "FATAL", "message": "no", "error": "closed"}), "no: closed"),
        (json.dumps({"s": "E", "c": "STORAGE", "msg": "No room", "attr": {"a": "ann"}}), "No room"),
        (
            "2030/01/31 12:00:00 [error] 7#7: *12 connect() failed (111: Connection refused), "
            'client: 10.0.0.1, server: , request: "GET /?user=ann HTTP/1.1"',
            "connect() failed (?: Connection refused)",
        ),
        (
            f'{PG} ERROR:  column "stock" does not exist at character 8\n'
            f"{PG} DETAIL:  Key (name)=(ann) is odd.\n"
            f"{PG} STATEMENT:  SELECT stock, 'ann\n\tERROR ann' FROM products",
            'column "stock" does not exist',
        ),
        (
            f'{PG} ERROR:  invalid input for integer: "ann" or\n\tann"',
            "invalid input for integer: ?",
        ),
        (f"{PG} shop@db FATAL:  sorry, too many clients", "sorry, too many clients"),
        ("2030-01-31 12:00:00 0 [ERROR] InnoDB: Cannot open 'ann'", "InnoDB: Cannot open ?"),
        ("2030-01-31T12:00:00.1Z 0 [ERROR] [MY-010119] [Server] Aborting", "Aborting"),
        ("1:M 31 Jan 2030 12:00:00.123 # Background saving error", "Background saving error"),
        (
            f"{RABBIT} Channel error:\n{RABBIT} not_found: no queue 'orders'",
            "Channel error: not_found: no queue 'orders'",
        ),
        (
            '2030/01/31 12:00:00 [error] 7#7: *1 FastCGI sent in stderr: "PHP message: no" while a',
            "PHP message: no",
        ),
        ("ERROR no login at postgres://ann:hunter2@db/shop", "no login at postgres://db/shop"),
    ],
)
def test_an_error_line_is_counted_once_and_fails_no_call(log, message):
    entries = entries_in(log)

    assert [(e.error, e.report) for e in entries if e.error] == [
        (LoggedError("log", None, message, None), None)
    ]


@pytest.mark.parametrize(
    "log",
    [
        '10.0.0.1 - - [31/Jan/2030:12:00:00 +0000] "GET /ERROR?q=[error] HTTP/1.1" 200 5',
        "INFO retrying after ERROR 5",
        "12:00:00 WARN [error] was handled",
        "Setting the level to ERROR",
        '2030/01/31 12:00:00 [error] 7#7: *1 FastCGI sent in stderr: "nn\') AND" while reading',
        "0 errors, 0 warnings",
        'level=info msg="level=error"',
        json.dumps({"level": "info", "msg": "ERROR"}),
        json.dumps({"level": 400, "level_name": "INFO", "message": "x"}),
        "1:M 31 Jan 2030 12:00:00.123 # WARNING Memory overcommit is off, so a save may fail",
        "1:M 31 Jan 2030 12:00:00.123 # Server initialized",
        f"{PG} LOG:  statement: SELECT 'ERROR:  x'",
    ],
)
def test_other_lines_are_no_errors(log):
    assert errors_in(log) == []


def test_a_statement_gives_no_text_to_learn_from():
    assert [entry.text for entry in entries_in(f"{PG} STATEMENT:  SELECT ann\n\tann")] == [""]


@pytest.mark.parametrize(
    ("first", "second", "are_alike"),
    [
        ("order 17 took 1.5s", "order 90210 took 300ms", True),
        ("no user 'ann'", 'no user "bob o\'hara"', True),
        ("no ann@example.com", "no bob@example.org", True),
        ("lost 0b9c1c1e-5d0e-4a57-9d5b-0d8f3a3c1f11", "lost 7f3a9c2e1b", True),
        ("late on Thu, 31 Jan 2030 12:00:00", "late on Fri, 1 Feb 2030 09:10:11", True),
        ("10.0.0.1:5432 refused /carts/7", "10.0.12.9:5432 refused /carts/a81f", True),
        ("Key (name)=(ann) exists", "Key (name)=(bob) exists", True),
        ("KeyError: 'user:17'", "KeyError: 'user:18'", True),
        ("KeyError: 'price'", "KeyError: 'cents'", False),
        ('column "address1" is missing', 'column "address2" is missing', False),
        ("Table 'blog.posts' is gone", "Table 'blog.users' is gone", False),
        ("'Cart' object has no attribute 'a'", "'Cart' object has no attribute 'b'", False),
        ("name 'cart' is not defined", "name 'card' is not defined", False),
    ],
)
def test_values_are_grouped_and_names_are_not(first, second, are_alike):
    assert (grouping.exception(first, None) == grouping.exception(second, None)) is are_alike


def test_a_flood_of_distinct_errors_is_bounded_and_hides_no_exception():
    counts, crash = ErrorCounts(), LoggedError("exception", "KeyError", "", None)
    for number in range(30_000):
        counts.add(LoggedError("log", None, str(number), None), number / 1000)
    counts.add(crash, 29.9)
    counts.add(later := LoggedError("log", None, "later", None), GROUP_KEPT_S + 1)

    samples = counts.take_samples("web", "web-1", 10_000)

    errors = [pair for sample in samples for pair in sample.errors]
    assert sum(count for _, count in errors) == 30_002
    assert max(len(sample.errors) for sample in samples) == MAX_GROUPS_PER_S + 1
    assert len({error for error, _ in errors if error.message != OTHER_ERRORS}) == MAX_GROUPS + 2
    assert errors[-2:] == [(crash, 1), (later, 1)]
