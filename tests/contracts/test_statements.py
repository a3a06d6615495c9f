"""What is stored of an SQL statement, and of a server's error message."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.contracts.naming.spelling import operation_name
from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.messaging.work import name_of
from meshsleuth.contracts.protocols.sql import statements

POSTGRES = statements.postgres_dialect(backslashes=False)
MYSQL = statements.mysql_dialect(backslashes=True)


def read(sql, dialect=POSTGRES):
    return statements.read_statement(sql.encode(), dialect, folds_case=dialect is POSTGRES)


@pytest.mark.parametrize(
    ("sql", "operation"),
    [
        ('SELECT "a"."id" FROM "shop_Order" AS a JOIN b ON true', "SELECT shop_Order"),
        ("select * from Public.Orders", "SELECT orders"),
        ("/* from x */ select extract(year from at) from orders", "SELECT orders"),
        ("select count(*) from (select 1 from orders) as sub", "SELECT orders"),
        ("with new as (select 1 from carts) insert into orders select * from new", "INSERT orders"),
        ("update only orders set a = 1", "UPDATE orders"),
        ("create table if not exists orders (id int)", "CREATE orders"),
        ("begin; delete from orders", "DELETE orders"),
        ("start transaction", "BEGIN"),
        ("END", "COMMIT"),
        ("select 1", "SELECT"),
        ("-- ping", "PING"),
        ("hunter2", "{other}"),
    ],
)
def test_a_statement_is_named_by_its_verb_and_first_table(sql, operation):
    assert read(sql).operation == operation


@pytest.mark.parametrize(
    ("dialect", "sql", "kept"),
    [
        (
            POSTGRES,
            "select a1 from t where b = 'it''s' and c=-1.5e-3",
            "select a1 from t where b = ? and c=-?",
        ),
        (POSTGRES, r"select E'a\'b', $x$ it's $x$, $1 from t", "select ? from t"),
        (POSTGRES, "select 1 /* a /* hunter2 */ b */ -- hunter2\nfrom t", "select ? from t"),
        (POSTGRES, "select a from t /* b /* c /* d */ e */ hunter2 */", "select a from t"),
        (POSTGRES, "insert into t values (1, 'a'), (2, 'b')", "insert into t values (?, ...)"),
        (POSTGRES, "set app.tenant to hunter2", "set app.tenant to ?"),
        (POSTGRES, "select 'never closed, hunter2", "select ?"),
        (
            MYSQL,
            r"""select `a'b` from t where c = "x\"y" or d = 0xAB # z""",
            "select `a'b` from t where c = ? or d = ?",
        ),
    ],
)
def test_literals_and_comments_are_removed(dialect, sql, kept):
    assert read(sql, dialect).text == kept


@given(st.text("'\"\\$`-/*#;\n eE1", max_size=12), st.text("'\"\\$`-/*#;\n eE1", max_size=12))
def test_no_quoted_value_survives_whatever_surrounds_it(before, after):
    value = f"{before}hunter{after}"
    for dialect, quoted in (
        (POSTGRES, value.replace("'", "''")),
        (MYSQL, value.replace("\\", "\\\\").replace("'", "\\'")),
    ):
        assert read(f"select a from t where b = '{quoted}' limit 1", dialect).text == (
            "select a from t where b = ? limit ?"
        )


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ('column "price" of relation "orders" does not exist', None),
        ("Unknown column 'o.price' in 'field list'", None),
        ("value too long for type character varying(20)", None),
        ('invalid input syntax for type uuid: "a" or "b"', "invalid input syntax for type uuid: ?"),
        (
            "Incorrect integer value: 'it's' for column `shop`.`t`.`id` at row 1",
            "Incorrect integer value: ? for column `shop`.`t`.`id` at row ?",
        ),
        ("order 4711 is closed", "order ? is closed"),
    ],
)
def test_a_message_loses_its_values_and_keeps_its_identifiers(message, kept):
    assert without_values(message) == (kept or message)


@pytest.mark.parametrize(
    ("typed", "operation"),
    [
        ("select  orders", "SELECT orders"),
        ("Connect", "connect"),
        ("hgetall", "HGETALL"),
        ("FIND orders", "find orders"),
        ("Task shop.send_receipt", "task shop.send_receipt"),
        ("Query Stock", "query Stock"),
    ],
)
def test_users_may_type_an_operation_in_any_case(typed, operation):
    assert operation_name(typed) == operation


@pytest.mark.parametrize(
    ("queue", "name"),
    [
        (b"orders.eu", "orders.eu"),
        (b"user.17.inbox", "user.{id}.inbox"),
        (b"550e8400-e29b-41d4-a716-446655440000", "{id}"),
        (b"inbox.ann@example.com", "{id}"),
    ],
)
def test_a_queue_s_name_loses_its_ids(queue, name):
    assert name_of(queue) == name
