"""What a sidecar makes of its service's log, on a clock that the test moves."""

import time

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.logs.excerpts import MAX_LINES, Excerpts, Line
from meshsleuth.contracts.protocols.messaging.amqp import Amqp
from meshsleuth.contracts.protocols.parts import Delivered, Message
from meshsleuth.contracts.records import Amendment, Sample
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.recording.exception_reports import ExceptionReports
from meshsleuth.sidecar.recording.line_pairs import LinePairs
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for


class Rig:
    def __init__(self):
        self.now, self.timers, self.linker, self.outbox = 0.0, [], Linker(), Outbox("boot")
        self.monitor = monitor_for("web", self.outbox, lambda: self.now, self.linker)
        self.reports = ExceptionReports(
            self.linker,
            self.outbox,
            lambda: self.now,
            lambda: ("web", "web-1"),
            lambda _, step: self.timers.append(step),
        )

    def begin(self, path):
        return self.monitor.begin_request(Route(True, "web", Address("web", 80)), "GET", path, {})[
            0
        ]

    def serve(self, spans):
        """Take each request's path, start, end and status."""
        calls = {}
        for self.now, path, status in sorted(
            step for p, start, end, code in spans for step in ((start, p, 0), (end, p, code))
        ):
            if status:
                calls[path].status = status
                self.monitor.answered(calls[path])
            else:
                calls[path] = self.begin(path)
        return calls

    def report(self, at, reason="KeyError: 1", **details):
        self.reports.take(Report(reason, time.time() - (self.now - at), **details))

    def sent(self, kind):
        while self.timers:
            self.now += 1
            self.timers.pop(0)()
        batches = self.outbox.batches(0).values()
        return [record for batch in batches for record in batch.records if isinstance(record, kind)]


@pytest.mark.parametrize(
    ("spans", "operation"),
    [
        pytest.param([("/a", 1, 3, 200), ("/b", 1, 3, 500)], "GET /b", id="one-of-two-failed"),
        pytest.param([("/a", 1, 3, 500), ("/b", 1, 3, 500)], None, id="both-failed"),
        pytest.param([("/a", 1, 3, 200), ("/b", 1, 1.97, 500)], "GET /b", id="stamped-late"),
        pytest.param([("/a", 1, 3, 200), ("/b", 1, 1.5, 500)], "GET /a", id="failed-long-before"),
    ],
)
def test_an_exception_with_no_id_goes_to_the_request_that_failed(spans, operation):
    rig = Rig()
    rig.serve(spans)

    rig.report(2, is_logged=True)

    assert [amendment.operation for amendment in rig.sent(Amendment)] == [operation]


def test_requests_that_ended_in_the_same_fatal_error_each_get_its_exception():
    rig = Rig()
    calls = rig.serve([("/a", 1, 3, 500), ("/b", 1, 3, 500), ("/c", 1, 3, 500)])
    calls["/b"].error = calls["/c"].error = "PHP Fatal error: Uncaught Error: no in a.php:1"

    for _ in range(2):
        rig.report(2, "Error: no", is_logged=True)

    assert {one.operation for one in rig.sent(Amendment)} == {"GET /b", "GET /c"}


def test_an_exception_waits_to_see_which_request_fails():
    rig = Rig()
    _, second = rig.begin("/a"), rig.begin("/b")
    rig.now = 0.2
    rig.report(0.1, is_logged=True, frame="a.py:1")
    second.status = 500
    rig.monitor.answered(second)

    assert [(one.span, one.frame) for one in rig.sent(Amendment)] == [(second.id, "a.py:1")]


@pytest.mark.parametrize("are_recorded", [False, True])
def test_each_exception_of_a_task_fails_another_of_its_runs(are_recorded):
    rig, works, broker = Rig(), [], Route(False, "rabbitmq", Address("rabbitmq", 5672))
    for number, task in enumerate(["mail", "mail", "mail", "bill"]):
        rig.now = 1 + number / 10
        delivery = Delivered(Message("celery", task=task), tag=number)
        works.append(rig.monitor.begin_work(broker, Amqp, delivery, None))
        rig.monitor.works.acknowledge(works[-1], rig.now)
    rig.now = 5 if are_recorded else 1.5
    rig.monitor.end_quiet_works()

    for _ in range(2):
        rig.report(1.35, operation="task mail", is_logged=True)
    assert len(rig.timers) == (0 if are_recorded else 2)
    rig.now = 5
    rig.monitor.end_quiet_works()

    assert {one.span for one in rig.sent(Amendment)} == {works[1].id, works[2].id}


@pytest.mark.parametrize(
    ("accounts", "count"),
    [
        pytest.param([("a", False), ("b", False)], 2, id="two-requests"),
        pytest.param([("a", False), ("a", False)], 1, id="a-span-and-a-log-record"),
        pytest.param([("a", False), ("a", True)], 0, id="logged-later-with-its-id"),
        pytest.param([(None, True), ("a", False), ("b", False)], 1, id="one-logged-with-no-id"),
    ],
)
def test_an_exported_exception_is_counted_unless_the_log_had_it(accounts, count):
    rig = Rig()
    rig.serve([("/a", 1, 2, 200)])

    for trace, is_logged in accounts:
        reason = "shop.Gone: 17" if is_logged else "Gone: 17"
        rig.report(1.5, reason, trace=trace and trace * 32, service="sdk", is_logged=is_logged)

    errors = [(s.service, e.type, n) for s in rig.sent(Sample) for e, n in s.errors]
    assert errors == ([("web", "Gone", count)] if count else [])


APART = [("/a", 1, 2, 200), ("/b", 3, 4, 200)]
TOGETHER = [("/a", 1, 3, 200), ("/b", 2, 4, 200)]
BOTH = {("GET /a", "", "x"), ("GET /a", "x", ""), ("GET /b", "", "")}


@pytest.mark.parametrize(
    ("spans", "lines", "pairs"),
    [
        pytest.param(APART, [(1.5, None)], BOTH, id="alone"),
        pytest.param(APART, [(2.002, None)], BOTH, id="just-after-the-response"),
        pytest.param(APART, [(1.5, None), (4.05, None)], BOTH - {("GET /b", "", "")}, id="late"),
        pytest.param(APART, [(2.5, None)], set(), id="no-line-in-any-request"),
        pytest.param(APART, [(1.5, None)] * (MAX_LINES + 1), set(), id="lines-dropped"),
        pytest.param(TOGETHER, [(1.5, None)], set(), id="overlap"),
        pytest.param(TOGETHER, [(2.5, "/a")], BOTH, id="overlap-with-ids"),
        pytest.param(TOGETHER, [(2.5, "/a"), (2.6, None)], set(), id="an-id-is-missing"),
    ],
)
def test_a_request_counts_once_and_only_if_all_its_lines_are_known(spans, lines, pairs):
    rig, excerpts, found = Rig(), Excerpts(0), []
    calls, counter = rig.serve(spans), LinePairs(rig.linker)

    for second in range(1, 8):
        for at_s, path in [(0.5, None), *lines]:  # The first is from its start-up.
            if second - 1 <= at_s < second and excerpts.has_room(at_s):
                excerpts.add(Line(at_s, "x", path and calls[path].trace))
        if (excerpt := excerpts.take(second)) and (sample := counter.count(excerpt, 0)):
            found += sample.line_pairs

    assert sorted(found) == sorted((*pair, 1) for pair in pairs)
