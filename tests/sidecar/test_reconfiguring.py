"""A running sidecar takes a new configuration."""

import time

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.config import load_config
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for

MUST_BE_OK = "checks: [{service: Web, operation: GET /, holds: response.body.ok}]"


@pytest.fixture
def monitor():
    return monitor_for("web", Outbox("boot"), time.monotonic)


@pytest.fixture
def configure(monitor, tmp_path):
    def apply(text):
        (tmp_path / "meshsleuth.yaml").write_text(text)
        monitor.policies.configure(load_config(tmp_path / "meshsleuth.yaml"), None, time.monotonic)

    return apply


def begin(monitor, path="/"):
    return monitor.begin_request(Route(True, "web", Address("web", 80)), "GET", path, {})[0]


def fails(monitor, call):
    call.status = 200
    if call.response:
        call.response.headers = [(b"content-type", b"application/json")]
        call.response.add(b'{"ok": false}')
        call.request.complete = call.response.complete = True
    monitor.answered(call)
    return call.failed


def test_a_call_is_judged_by_the_checks_from_when_it_began(monitor, configure):
    before = begin(monitor)
    configure(MUST_BE_OK)
    during = begin(monitor)
    configure("services: {}")
    after = begin(monitor)

    assert [fails(monitor, call) for call in (before, during, after)] == [False, True, False]
    assert monitor.policies.checks_matched == {}


def test_a_check_that_stays_is_still_known_to_have_met_a_call(monitor, configure):
    configure(MUST_BE_OK)
    begin(monitor)
    configure(f"{MUST_BE_OK}\nservices: {{web: {{deadline: 2s}}}}")

    assert monitor.policies.checks_matched == {"Web GET /": True}
    assert begin(monitor).deadline_s == 2


def test_learned_names_stay_until_the_routes_change(monitor, configure):
    for number in range(100):
        fails(monitor, begin(monitor, f"/blog/a-post-about-topic-{number}"))
    configure("services: {web: {deadline: 2s}}")
    assert begin(monitor, "/blog/one-more-post-today").operation == "GET /blog/{id}"

    configure("services: {web: {routes: ['GET /blog/{slug}']}}")
    assert begin(monitor, "/blog/one-more-post-today").operation == "GET /blog/{slug}"


def test_a_check_that_cannot_be_loaded_leaves_the_old_configuration(monitor, configure, tmp_path):
    configure(MUST_BE_OK)
    (tmp_path / "broken.py").write_text("import not_installed\ndef check(request, response): ...")
    with pytest.raises(UserError, match="not_installed"):
        configure("checks: [{service: web, python: 'broken.py:check'}]")

    assert fails(monitor, begin(monitor))
