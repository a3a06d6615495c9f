"""Log lines of the common layouts keep the programmer's words, and lose everything else."""

import pytest

from meshsleuth.contracts.logs.templates import MAX_TEMPLATE_LENGTH, template_of

ID = "4d2a46c7-71cb-4cf1-b5bb-b68406d9da6f"


@pytest.mark.parametrize(
    "line",
    [
        "Cart 17 emptied",
        f"INFO:shop.cart:Cart {ID} emptied",
        "2030-05-01 12:00:01,123 - shop - WARNING - Cart 17 emptied",
        "2030-05-01 12:00:01,123 INFO [pool-1-thread-2] Cart 'ann' emptied",
        "12:00:01.123 [worker-a] DEBUG Cart 17 emptied",
        "[2030-05-01 12:00:01,123: INFO/ForkPoolWorker-2] Cart 17 emptied",
        "I, [2030-05-01T12:00:01.123 #12]  INFO -- : Cart 17 emptied",
        "[2030-05-01 12:00:01] production.ERROR: Cart 17 emptied",
        "2030/05/01 12:00:01 [error] 7#7: *1 Cart 10.0.0.1:80 emptied",
        "2030-05-01 12:00:01.123 UTC [55] LOG:  Cart ann@example.com emptied",
        "[12:00:01 INF] Cart https://ann:pw@example.com/carts?a=b emptied",
        "\x1b[32mINFO\x1b[0m:     Cart /carts/ann emptied\n  and a second line",
        'time="2030-05-01T12:00:01Z" level=info msg="Cart 17 emptied" user=ann',
        '{"level":30,"time":1,"msg":"Cart 17 emptied","user":"ann"}',
    ],
)
def test_the_layout_and_the_values_go(line):
    assert template_of(line) == "Cart * emptied"


@pytest.mark.parametrize(
    ("line", "template"),
    [
        ("user=ann logged in", "user=* logged in"),
        ("Welcome, user: Ann Smith", "Welcome, user: *"),
        ("[pay][City: new york][done]", "[pay][City: *][done]"),
        ("[pay][Got: Order(id=a, items=[b, c])]", "[pay][Got: *]"),
        ("[pay][Got: Order(id=a, items=[b,", "[pay][Got: *]"),
        ('Stock is low {"sku": {"name": "tea"}}', "Stock is low *"),
        ("Got items [tea, jam] on Mon Jan 29 07:00:00 CST 2030", "Got items * on *"),
        ('{"user":"ann","n":1}', "user=* n=*"),
        ("Payment failed: connection refused", "Payment failed: connection refused"),
        ("Can't find the user's cart", "Can't find the user's cart"),
        ("12:00:01 INFO 1 --- [app] [main] c.e.Oauth2Client : Ready", "c.e.Oauth2Client : Ready"),
        ("Sent Bearer abcdefgh", "Sent Bearer *"),
        ("a\x1b]b\x07\ud800c", "a ]b c"),
        ("", "*"),
        ("17 18", "*"),
    ],
)
def test_the_words_stay(line, template):
    assert template_of(line) == template


@pytest.mark.parametrize("piece", ["word ", "[", "a: ", "a=(", '"', '{"a":', "a-", "\ud800"])
def test_a_template_is_short_whatever_the_line(piece):
    assert 0 < len(template_of(piece * 100_000)) <= MAX_TEMPLATE_LENGTH
