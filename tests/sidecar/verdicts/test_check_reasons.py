"""What a failed check says: the part that failed and the types that it met, and no value."""

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.config import Check
from meshsleuth.contracts.protocols.http import Http
from meshsleuth.contracts.protocols.sql.postgres import Postgres
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.verdicts.checks import Checker
from meshsleuth.sidecar.verdicts.expressions import Expression
from meshsleuth.sidecar.verdicts.schemas import Schema

SCOPE = {"n": 0, "s": "hunter2", "no": None, "o": {"a-b": True, "rows": [{"p": -1}]}}


@pytest.mark.parametrize(
    ("holds", "expected"),
    [
        ("n == `0` && s != 'x'", None),
        ("n == `0` && s > `0` && no", "s > `0` (s is a string)"),
        ("n && o.c == 'x'", "o.c == 'x' (o.c is missing)"),
        ("o.c.d == 'x'", "o.c.d == 'x' (o.c is missing)"),
        ("s.price > `0`", "s.price > `0` (s is a string)"),
        ("(n == `0` &&\n  (no == s&&n))&&n", "no == s (no is null, s is a string)"),
        ("s != '&&' && length(n) > `0`", "length(n) > `0` (n is a number)"),
        ("no && n || no", "no && n || no (no is null, n is a number)"),
        ("(no || n > `1`) && s", "no || n > `1` (no is null, n is a number)"),
        ("!(n && s)", "!(n && s) (n is a number, s is a string)"),
        ("o | rows && s", "o | rows && s (o is an object)"),
        ("n == `0` && s", "s (s is a string)"),
        ('!(o."a-b")', '!(o."a-b") (o."a-b" is a boolean)'),
        ("o.rows[0].p > `0`", "o.rows[0].p > `0` (o.rows[0].p is a number)"),
        ("o.rows[3].p", "o.rows[3].p (o.rows[3] is missing)"),
        ("o.rows[?p && q]", "o.rows[?p && q] (o.rows is an array)"),
        ("min(o.rows[].p) > `0`", "min(o.rows[].p) > `0` (o.rows is an array)"),
        ("o.rows[1:]", "o.rows[1:] (o.rows is an array)"),
        ("max_by(o.rows, &p).p", "max_by(o.rows, &p).p (o.rows is an array)"),
        ("`false`", "`false`"),
    ],
)
def test_an_expression_shows_its_first_false_part(holds, expected):
    assert Expression(holds).problem_in(SCOPE) == (expected and f"does not hold: {expected}")


NUMBER = {"type": "number"}
PRICED = {"type": "object", "properties": {"price": NUMBER}, "required": ["id", "price"]}


@pytest.mark.parametrize(
    ("schema", "body", "expected"),
    [
        (PRICED, {"id": 1, "price": 5}, None),
        (PRICED, {"id": 1, "price": "5"}, ".price should be a number, and is a string"),
        (PRICED, {"id": 1}, ".price is missing"),
        (PRICED, "<html>", " should be an object, and is a string"),
        ({"items": PRICED}, [{"id": 1, "price": None}], "[].price should be a number, and is null"),
        ({"additionalProperties": PRICED}, {"ann@x.org": {}}, ".*.id is missing"),
        (
            {"patternProperties": {"^a": NUMBER}},
            {"ann": []},
            ".* should be a number, and is an array",
        ),
        ({"additionalProperties": False}, {"hunter2": 1}, " has a field that is not allowed"),
        ({"properties": {"a": False}}, {"a": 1}, " holds a number where nothing is allowed"),
        ({"minimum": 0}, -7, " should fit minimum 0, and is a number that does not"),
        ({"enum": ["a" * 99]}, "hunter2", " should fit enum, and is a string that does not"),
        (
            {"anyOf": [NUMBER, {"type": "null"}]},
            True,
            " should be a number or null, and is a boolean",
        ),
        (
            {"anyOf": [PRICED, NUMBER]},
            {"id": 1, "price": {}},
            ".price should be a number, and is an object",
        ),
        (
            {"$defs": {"p": PRICED}, "$ref": "#/$defs/p"},
            {"id": 1, "price": ""},
            ".price should be a number, and is a string",
        ),
    ],
)
def test_a_schema_shows_the_field_and_both_types(schema, body, expected):
    problem = Schema(schema).problem_in(body)

    assert problem == (expected and f"the body breaks the schema: response.body{expected}")


@pytest.mark.parametrize("protocols", [(Http, Postgres), (Postgres, Http)])
def test_calls_of_one_name_in_two_protocols_get_their_own_checks(protocols):
    checker = Checker([Check(service="db", holds="response.body")], lambda: 0.0, {})
    route = Route(True, "db", Address("db", 5432))

    calls = {one: OpenCall(route, one, "", "", "{other}", 0.0, 30.0) for one in protocols}

    counts = {one: len(checker.prepare(call)) for one, call in calls.items()}
    assert counts == {Http: 1, Postgres: 0}
