"""The field names and types that a sidecar reports of JSON responses, and what it keeps back."""

import gzip
import json
import random
import string
import struct

import brotli
import pytest
from hpack import Encoder

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.config import Config
from meshsleuth.contracts.protocols.fastcgi import FastCgi
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.decoded.layer import DecoderLayer
from meshsleuth.sidecar.protocols.http2 import frames as h2
from meshsleuth.sidecar.recording.fields import field_sampler
from meshsleuth.sidecar.recording.fields.object_keys import TYPE_NAMES
from meshsleuth.sidecar.recording.fields.response_fields import ResponseFields
from meshsleuth.sidecar.recording.fields.shape_matcher import ShapeMatcher
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for
from tests.sidecar.verdicts.test_waiting import Http2User, Shop, User, frame

USERS = ["alice", "bob", "carol", "dmitri", "erin", "farid", "gwen", "hiro", "ines", "jorge"]
ORDER = {"id": 7, "paid": True, "items": [{"sku": "a", "price": 1}, {"sku": None, "price": 2.5}]}
ORDER_FIELDS = (
    "$ object",
    "$.id number",
    "$.items array",
    "$.items[] object",
    "$.items[].price number",
    "$.items[].sku null",
    "$.items[].sku string",
    "$.paid boolean",
)


def lists_for(documents):
    fields = ResponseFields()
    return [fields.of(json.dumps(document).encode()) for document in documents]


def word(number):
    return "".join(random.Random(number).choices(string.ascii_lowercase, k=4))


def test_names_leave_with_the_third_response():
    assert lists_for([ORDER] * 4) == [None, None, ORDER_FIELDS, ORDER_FIELDS]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"", ("$ invalid",)),
        (b'{"price": ', ("$ invalid",)),
        (b"[NaN]", ("$ invalid",)),
        (b"\xef\xbb\xbf[1e999]", ("$ array", "$[] number")),
        (b'["caf\xe9", [[]]]', ("$ array", "$[] array", "$[] string", "$[][] array")),
        (b"null", ("$ null",)),
        pytest.param(b"[" * 100_000 + b"]" * 100_000, None, id="nested-too-deep"),
    ],
)
def test_odd_bodies(body, expected):
    assert ResponseFields().of(body) == expected


@pytest.mark.parametrize(
    "key",
    [
        *("17", "2030-01-31", "ann@example.com", "EUR", "ORD-10023", "a.b", "a[]", "*", "", "a b"),
        *("f47ac10b-58cc-4372-a567-0e02b2c3d479", "cus_NffrFeUfNV2Hib", "\x1b[2J", "x" * 65),
    ],
)
def test_a_key_that_is_spelled_like_a_value_is_folded(key):
    last = lists_for([{"total": "1", key: 1}] * 3)[-1]

    assert last == ("$ object", "$.* number", "$.total string")


@pytest.mark.parametrize(
    "document",
    [
        dict.fromkeys(["sha256", "line2", "p999", "@type", "_id", "ISBN", "2fa", "größe"], "a"),
        dict.fromkeys(["password", "api_key", "accessToken", "x-request-id", "CUSTOMER_ID"], "a"),
        dict.fromkeys(["vorname", "nachname", "strasse", "plz", "ort", "land", "anrede"], "a"),
        dict.fromkeys(["id", "price", "qty", "tax", "total", "weight", "width", "stock", "x"], 1),
    ],
)
def test_fixed_fields_keep_their_names(document):
    paths = {field.split()[0] for field in lists_for([document] * 3)[-1]}

    assert paths == {"$", *(f"$.{key}" for key in document)}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        pytest.param(lambda n: dict.fromkeys(USERS, n), ["$.* number"], id="many-uniform"),
        pytest.param(lambda n: {USERS[n % 3]: n}, ["$.* number"], id="a-few-in-turn"),
        pytest.param(
            lambda n: {word(n): {"age": n}}, ["$.* object", "$.*.age number"], id="ever-new"
        ),
        pytest.param(
            lambda n: {"total": n, USERS[n % 10]: n},
            ["$.* number", "$.total number"],
            id="beside-a-field",
        ),
        pytest.param(
            lambda n: {"total": n, **{user: [] for user in USERS}},
            ["$.* array", "$.total number"],
            id="many-beside-a-field",
        ),
        pytest.param(
            lambda n: {word(n): [n, "a"][n % 2]}, ["$.* string"], id="values-of-several-types"
        ),
        pytest.param(
            lambda n: {"by_user": {"alice": n}},
            ["$.by_user object", "$.by_user.* number"],
            id="announced",
        ),
    ],
)
def test_a_map_s_keys_never_leave(document, expected):
    lists = lists_for(map(document, range(40)))

    assert list(lists[-1]) == ["$ object", *expected]
    paths = {field.split()[0] for fields in lists if fields for field in fields}
    assert paths == {"$", *(field.split()[0] for field in expected)}


@pytest.mark.parametrize("others", [{}, {"id": 1}, dict.fromkeys(USERS, "a")])
def test_each_rename_shows_by_the_third_response(others):
    names = ["price", "preis", "prix", "precio", "prezzo", "cena"]

    lists = lists_for({name: 1, **others} for name in names for _ in range(30))

    for number, name in enumerate(names):
        assert f"$.{name} number" in lists[30 * number + 2]


def test_optional_fields_are_listed_whenever_there_is_a_list():
    chance = random.Random(1)
    optional = {"note": "a", "coupon": "a", "isbn": "a", "gift": True, "rabatt": 1, "ean": "a"}
    documents = [
        {"id": 1} | {key: value for key, value in optional.items() if chance.random() < 0.5}
        for _ in range(100)
    ]

    listed = [pair for pair in zip(documents, lists_for(documents), strict=True) if pair[1]]

    assert len(listed) > 85
    for document, fields in listed:
        assert {field.split()[0] for field in fields} == {"$", *(f"$.{key}" for key in document)}


def test_a_wide_response_is_cut_at_one_depth_unless_deeper_fields_were_listed():
    names = [f"{a}_{b}" for a in ("max", "min", "last", "first", "total") for b in "abcde"]
    wide, narrow = ({name: dict.fromkeys(inner, 1) for name in names} for inner in (names, "a"))

    from_the_start = lists_for([wide] * 5 + [narrow])

    assert len(from_the_start[-1]) == 1 + len(names)
    assert from_the_start[-2] == from_the_start[-1]
    assert lists_for([narrow] * 3 + [wide] * 5)[3:] == [None] * 5


def test_a_flood_of_fields_takes_bounded_memory():
    fields = ResponseFields()

    for number in range(1000):
        fields.of(json.dumps({word(number): {word(number + 1): [1], word(-number): "a"}}).encode())

    assert fields.size() < 100


def any_document(chance, depth=0):
    match chance.randrange(4 if depth < 3 else 2):
        case 2:
            return [any_document(chance, depth + 1) for _ in range(chance.randrange(3))]
        case 3:
            keys = chance.sample(["id", "name"], chance.randrange(3))
            return {key: any_document(chance, depth + 1) for key in keys}
    return chance.choice([None, True, 1, 1.5, "1"])


def plainly_listed(value, path="$"):
    children = [(f".{k}", v) for k, v in value.items()] if isinstance(value, dict) else []
    children += [("[]", item) for item in value] if isinstance(value, list) else []
    below = (plainly_listed(child, path + step) for step, child in children)
    return {f"{path} {TYPE_NAMES[type(value)]}"}.union(*below)


def test_a_matcher_takes_only_bodies_with_the_same_fields():
    chance = random.Random(1)
    items = [any_document(chance) for _ in range(60)]
    documents = [items[start : start + length] for start in range(57) for length in (1, 2, 3)]

    for document in documents:
        matcher = ShapeMatcher(document)
        matched = [other for other in documents if matcher.matches(json.dumps(other).encode())]

        assert document in matched
        assert all(plainly_listed(other) == plainly_listed(document) for other in matched)


def sampled_at(times_s, operations=1):
    now, outbox, records = 0.0, Outbox("boot"), []
    outbox.add = lambda _, record: records.append(record)
    monitor = monitor_for("app", outbox, lambda: now)
    route = Route(True, "app", Address("app", 80))
    for number, now in enumerate(times_s):  # noqa: B007
        call = monitor.begin_request(route, "GET", f"/v{number % operations}/orders", {})[0]
        call.status = 200
        if body := monitor.fields.offer(call, 200, {b"content-type": b"application/json"}):
            body.add(b"[]")
            body.complete = True
        monitor.answered(call)
        monitor.fields.read_some(1)
    return [record.at_s for record in records if record.fields]


@pytest.mark.parametrize(
    "times_s",
    [
        pytest.param([n / 25 for n in range(100)], id="100-calls-in-4-s"),
        pytest.param([8 * (n // 300) for n in range(3000)], id="bursts"),
    ],
)
def test_modest_traffic_is_sampled_whole(times_s):
    assert len(sampled_at(times_s)) == len(times_s)


@pytest.mark.parametrize(
    ("operations", "rate"), [(1, field_sampler.OPERATION_RATE), (20, field_sampler.SIDECAR_RATE)]
)
def test_heavy_traffic_is_sampled_evenly(operations, rate):
    times_s = sampled_at([n / 2000 for n in range(20_000)], operations)

    for start_s in (9, 9.5):
        count = sum(start_s <= at_s < start_s + 0.5 for at_s in times_s)
        assert count == pytest.approx(rate / 2, rel=0.1)


def over_http1(shop, headers, body, status=200):
    head = b"".join(b"%b: %b\r\n" % pair for pair in headers)
    response = b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, head, len(body), body)
    assert User(shop).layer.whole_response(response) == response


def in_chunks(shop, headers, body):
    user, head = User(shop), b"".join(b"%b: %b\r\n" % pair for pair in headers)
    user.gets(b"HTTP/1.1 200 OK\r\n%bTransfer-Encoding: chunked\r\n\r\n" % head)
    for piece in (body[:9], body[9:], b""):
        user.gets(b"%x\r\n%b\r\n" % (len(piece), piece))


def over_http2(shop, headers, body):
    user, block = Http2User(shop), Encoder().encode([(b":status", b"200"), *headers])
    user.gets(frame(h2.HEADERS, h2.END_HEADERS, 1, block))
    user.gets(frame(h2.DATA, h2.END_STREAM, 1, body))


def over_fastcgi(shop, headers, body):
    def record(kind, content=b""):
        return struct.pack("!BBHHBx", 1, kind, 1, len(content), 0) + content

    user, head = User(Shop()), b"".join(b"%b: %b\r\n" % pair for pair in headers)
    user.layer = DecoderLayer(user.context, user.layer.route, shop.monitor, FastCgi)
    user.sends(record(1, b"\0\1" + bytes(6)) + record(4) + record(5))
    user.gets(record(6, head + b"\r\n" + body) + record(3, bytes(8)))


def last_fields(shop):
    shop.monitor.fields.read_some(2**20)
    return [record for record in shop.records if isinstance(record, Call)][-1].fields


@pytest.mark.parametrize("answer", [over_http1, in_chunks, over_http2, over_fastcgi])
@pytest.mark.parametrize(
    ("encoding", "encode"),
    [(b"identity", bytes), (b"gzip", gzip.compress), (b"br", brotli.compress)],
)
def test_every_protocol_and_encoding(answer, encoding, encode):
    shop = Shop()
    headers = [(b"content-type", b"application/hal+json; v=1"), (b"content-encoding", encoding)]

    for _ in range(3):
        answer(shop, headers, encode(json.dumps(ORDER).encode()))

    assert last_fields(shop) == ORDER_FIELDS


@pytest.mark.parametrize(
    ("content_type", "status", "body", "learns", "expected"),
    [
        (b"application/json", 201, b"", True, ("$ invalid",)),
        (b"application/json", 200, b"[]", False, None),
        (b"application/json", 404, b"[]", True, None),
        (b"application/json", 206, b"[", True, None),
        (b"application/x-ndjson", 200, b"[]", True, None),
        (b"text/html", 200, b"[]", True, None),
        pytest.param(b"application/json", 200, b"[]" + b" " * 2**20, True, None, id="too-long"),
    ],
)
def test_which_responses_are_read(content_type, status, body, learns, expected):
    shop = Shop()
    config = Config.model_validate({"services": {"shop": {"learn_fields": learns}}})
    shop.monitor.policies.configure(config, None, lambda: shop.now)

    over_http1(shop, [(b"content-type", content_type)], body, status)

    assert last_fields(shop) == expected
