"""What merely happens at the same time as a failure, or all at one moment, is no culprit."""

import pytest

from meshsleuth.contracts.records import CHECKED
from tests.diagnoser.ranking.seconds import Second, ranked
from tests.diagnoser.records import culprits, tree

REJECTED = {"phase": "content", "reason": "the wallet is stored: does not hold", "flags": CHECKED}


def pay(session_bytes, rate_bytes=20, **verdict):
    wallet = tree("accounts", tree("rates", response_bytes=rate_bytes), **verdict)
    return tree("web", tree("auth", response_bytes=session_bytes), wallet, operation="pay")


def browse(session_bytes, rate_bytes=20):
    calls = tree("auth", response_bytes=session_bytes), tree("rates", response_bytes=rate_bytes)
    return tree("web", *calls, operation="browse")


@pytest.mark.parametrize(
    ("failing", "passing", "culprit"),
    [
        pytest.param((14,), (14,), "accounts", id="ids-are-shorter-for-all-after-a-restart"),
        pytest.param((14,), (15,), "auth", id="only-the-failures-have-it"),
        pytest.param((15, 4), (15, 4), "rates", id="the-checked-service-got-it"),
    ],
)
def test_an_earlier_answer_that_harms_no_other_does_not_clear_a_checked_service(
    failing, passing, culprit
):
    second = Second([pay(*failing, **REJECTED), browse(*passing)] * 5)

    assert culprits(ranked([second] * 10, [pay(15), browse(15)] * 2)) == [culprit]


@pytest.mark.parametrize(
    ("login_ms", "logins", "expected"),
    [
        pytest.param(38, [12] + [0] * 11, [], id="all-users-start-at-once"),
        pytest.param(38, [1] * 12, ["web"], id="one-after-another"),
        pytest.param(38, [12], ["web"], id="the-window-is-no-longer"),
        pytest.param(200, [12] + [0] * 11, ["web"], id="too-slow-for-a-pause"),
    ],
)
def test_calls_that_one_short_pause_may_have_slowed_raise_no_alarm(login_ms, logins, expected):
    def login(own_ms):
        return tree("web", operation="login", own_ms=own_ms)

    seconds = [Second([*[login(login_ms)] * count, tree("web")]) for count in logins]

    assert culprits(ranked(seconds, [login(11), tree("web")] * 2)) == expected
