"""Exported spans under OpenTelemetry's database, messaging and RPC conventions."""

import pytest

from meshsleuth.contracts.records import CALLER_VIEW, Call
from meshsleuth.diagnoser.export.transaction_spans import spans_of
from meshsleuth.diagnoser.transactions.assembly import assemble

FAILED = {"phase": "exception", "error_code": "42P01", "statement": "select ? from orders"}


@pytest.mark.parametrize(
    ("protocol", "operation", "details", "name", "kind", "attributes"),
    [
        (
            *("postgres", "SELECT orders", FAILED, "SELECT orders", "CLIENT"),
            {
                "db.system.name": "postgresql",
                "db.operation.name": "SELECT",
                "db.collection.name": "orders",
                "db.query.text": "select ? from orders",
                "db.response.status_code": "42P01",
                "error.type": "42P01",
            },
        ),
        ("redis", "GET", {}, "GET", "CLIENT", {"db.system.name": "redis"}),
        ("mongodb", "find orders", {}, "find orders", "CLIENT", {"db.collection.name": "orders"}),
        (
            *("amqp", "publish orders", {}, "publish orders", "PRODUCER"),
            {"messaging.system": "rabbitmq", "messaging.operation.type": "send"},
        ),
        (
            *("kafka", "process orders", {"flags": 0}, "process orders", "CONSUMER"),
            {"messaging.destination.name": "orders", "messaging.operation.type": "process"},
        ),
        (
            *("grpc", "/shop.Cart/Add", {"grpc_status": 0}, "shop.Cart/Add", "CLIENT"),
            {
                "rpc.system.name": "grpc",
                "rpc.method": "shop.Cart/Add",
                "rpc.response.status_code": "OK",
            },
        ),
        ("http", "rpc price", {}, "price", "CLIENT", {"rpc.system.name": "jsonrpc"}),
    ],
)
def test_a_call_becomes_a_span_of_its_kind(protocol, operation, details, name, kind, attributes):
    ids = {"trace": "a" * 32, "root": "b" * 16, "id": "b" * 16, "parent": None, "link": "entry"}
    names = {"service": "db", "operation": operation, "caller": "web", "protocol": protocol}
    call = Call(**ids, **names, at_s=1.0, duration_ms=1.0, **{"flags": CALLER_VIEW} | details)

    (span,) = spans_of(assemble(call.root, [call]), lambda _: None)

    assert (span.name, span.kind.name) == (name, kind)
    assert {key: span.attributes.get(key) for key in attributes} == attributes
