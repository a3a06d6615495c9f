import pytest

from tests.support.harness import eventually, fetch
from tests.support.stacks import DOCKER_MARKS, Stack

pytestmark = DOCKER_MARKS


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), "wrong_name") as running:
        running.watch("up")
        running.wait_for_answer("/answer/stock")
        yield running


def blame_for(stack, path, service, reason):
    """Send one request. It must fail, with `service` as the suspect for its operation."""
    assert fetch(stack.port, path).status == 502

    def ranked():
        culprits = [e for e in stack.get("ranking?window=5m")["ranking"] if reason in e["why"]]
        assert [entry["service"] for entry in culprits] == [service], stack.get("ranking")
        return True

    eventually(ranked, timeout_s=15)


def test_a_pass_stays_a_pass(stack):
    for path in ("/ignore/statsd", "/answer/intranet"):
        assert fetch(stack.port, path).status == 200
    eventually(lambda: len(stack.service("front")["operations"]) == 3)
    assert stack.service("api")["failed_calls"] == 0


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/answer/stokc", "reason: cannot resolve 'stokc' (status 500)"),
        ("/close/stocks", "reason: cannot resolve 'stocks' (closed without a response)"),
        ("/answer/silent", "reason: cannot resolve 'silent' (the caller gave up"),
        pytest.param("/bug/intranet", "reason: status 500.", id="found-in-a-search-domain"),
    ],
)
def test_the_service_that_has_the_wrong_name_is_blamed(stack, path, reason):
    blame_for(stack, path, "api", reason)


def test_a_stopped_service_is_blamed_in_its_callers_place(stack):
    stack.compose("stop", "stock")
    eventually(lambda: stack.service("stock")["containers"][0]["state"] == "exited")

    def ranked():
        fetch(stack.port, "/answer/stock")
        ranking = stack.get("ranking?window=5m")["ranking"]
        return [entry["why"] for entry in ranking if entry["service"] == "stock"]

    assert "its container exited with status 137" in eventually(ranked, timeout_s=15)[0]


def test_a_service_that_dies_of_it_is_blamed_then_and_afterwards(stack):
    blame_for(stack, "/crash/stoke", "api", "reason: cannot resolve 'stoke'")

    def ranked():
        # This operation has never passed, so nothing but its lookup shows whom it calls.
        fetch(stack.port, "/new")
        ranking = stack.get("ranking?window=5m")["ranking"]
        return [e["why"] for e in ranking if (e["service"], e["operation"]) == ("api", "connect")]

    assert "its container exited with status 1." in eventually(ranked, timeout_s=15)[0]
