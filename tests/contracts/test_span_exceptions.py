"""A failed span keeps its exception, with the frame from each SDK's stack trace."""

import pytest

from meshsleuth.contracts.spans.reader import read_span

PYTHON_FRAME = '  File "/app/views.py", line {}, in pay\n    pay()\n'
PYTHON = "Traceback (most recent call last):\n{}E: no"


def span_with(attributes, stack):
    thrown = {"exception.type": "E", "exception.message": "no", "exception.stacktrace": stack}
    return read_span(("1", None), "web", "pay", "server", (1, 2), attributes, thrown)[0]


@pytest.mark.parametrize(
    ("stack", "place"),
    [
        (PYTHON.format(PYTHON_FRAME.format(44)), "views.py:44"),
        (PYTHON.format("".join(map(PYTHON_FRAME.format, range(1000)))), "views.py:999"),
        ("java.lang.IllegalStateException: no\n\tat shop.Till.pay(Till.java:7)", "Till.java:7"),
        ("TypeError: no\n    at pay (/app/till.js:12:5)", "till.js:12"),
        ("System.Exception: no\n   at Shop.Till.Pay() in /src/Till.cs:line 9", "Till.cs:9"),
        ("till.rb:3:in 'pay': no (RuntimeError)\n\tfrom app.rb:9:in 'main'", "till.rb:3"),
        ("goroutine 7 [running]:\nmain.pay()\n\t/app/till.go:21 +0x1d", "till.go:21"),
        ("nothing that looks like a stack", None),
        (7, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_the_frame_is_read(stack, place):
    span = span_with({}, stack)

    assert (span.exception, span.frame and span.frame.split()[0]) == ("E: no", place)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"http.response.status_code": 404}, (None, None)),
        ({"rpc.grpc.status_code": 13}, ("grpc-status INTERNAL", "E: no")),
    ],
)
def test_it_is_kept_beside_the_status_of_a_failure_only(attributes, expected):
    span = span_with(attributes, "")

    assert (span.error, span.exception) == expected
