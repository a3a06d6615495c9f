"""Which task each call of a pool of processes goes to, on a clock that the test moves."""

import heapq
import random

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.protocols.messaging.amqp import Amqp
from meshsleuth.contracts.protocols.parts import Acknowledged, Delivered, Message
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.decoded.calls import ExchangeCalls
from meshsleuth.sidecar.protocols.decoded.messages import BrokerMessages
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for

TASKS, CALLS_EACH = 300, 3
CELERY_TASK = Message("receipts", task="shop.send")


def events_of_pool(processes, load, acks_late, pause_s=(0.01, 0.03), ack_s=0.0005, silent=()):
    """Return (time, what, task, process) in order. A task takes about 70 ms.

    An acknowledgement takes `ack_s` to get to the wire. The `silent` tasks make no call.
    """
    rng, events, arrival = random.Random(1), [], 0.0
    free = [(0.0, process) for process in range(1, processes + 1)]
    for task in range(TASKS):
        arrival += rng.expovariate(load * processes / 0.07)
        free_at, process = heapq.heappop(free)
        started = now = max(arrival, free_at) + ack_s
        events.append((arrival, "delivered", task, process))
        for _ in range(0 if task in silent else CALLS_EACH):
            now += rng.uniform(*pause_s)
            events += [(now, "called", task, process), (now + 0.002, "answered", task, process)]
            now += 0.002
        events.append((now + ack_s if acks_late else started, "acknowledged", task, process))
        heapq.heappush(free, (now + 0.001, process))
    ticks = [(float(second), "tick", None, None) for second in range(1, int(now) + 1)]
    return sorted(events + ticks)


def share_linked_rightly(events, message=CELERY_TASK):
    now, works, calls, right = 0.0, {}, {}, 0
    monitor = monitor_for("app", Outbox("boot"), lambda: now)
    broker = Route(False, "broker", Address("broker", 5672))
    messages = BrokerMessages(broker, monitor, ExchangeCalls(broker, monitor))
    for at_s, what, task, process in events:
        now = at_s
        if what == "delivered":
            delivery = Delivered(message, tag=task)
            works[task] = monitor.begin_work(broker, Amqp, delivery, None)
        elif what == "acknowledged":
            messages.note(Acknowledged(task), None)
        elif what == "called":
            route = Route(False, "pages", Address("pages", 80), process=process)
            calls[task] = monitor.begin_request(route, "GET", "/", {})[0]
            right += calls[task].parent is works[task]
        elif what == "answered":
            calls[task].status = 200
            monitor.answered(calls[task])
        else:
            monitor.end_quiet_works()
    return right / sum(what == "called" for _, what, _, _ in events)


@pytest.mark.parametrize("acks_late", [False, True])
@pytest.mark.parametrize("load", [0.2, 0.8, 2.0])
@pytest.mark.parametrize("processes", [1, 4])
def test_calls_go_to_their_own_tasks(processes, load, acks_late):
    share = share_linked_rightly(events_of_pool(processes, load, acks_late))

    assert share >= (1 if processes == 1 else 0.75 if acks_late else 0.5)


@pytest.mark.parametrize("acks_late", [False, True])
@pytest.mark.parametrize("processes", [2, 4])
def test_processes_that_run_in_step_keep_their_own_tasks(processes, acks_late):
    """Equal tasks end so close together that the second process is quiet before the first's ack."""
    events = events_of_pool(processes, 20, acks_late, pause_s=(0.02, 0.0202), ack_s=0.003)

    assert share_linked_rightly(events) >= 0.9


@pytest.mark.parametrize("load", [0.2, 2.0])
@pytest.mark.parametrize("processes", [1, 2])
def test_a_task_with_no_call_does_not_shift_all_later_calls(processes, load):
    events = events_of_pool(processes, load, acks_late=True, silent=range(10, TASKS, 20))

    assert share_linked_rightly(events) >= 0.85


@pytest.mark.parametrize("message", [Message("receipts"), CELERY_TASK], ids=["plain", "celery"])
@pytest.mark.parametrize("process", [None, 1])
@pytest.mark.parametrize("before_the_ack", range(2, 6))
def test_a_delivery_that_crosses_the_first_ack_waits_its_turn(before_the_ack, process, message):
    """A consumer may acknowledge its first message while the broker still sends the others.

    With only one delivery before it, this looks just like a late ack of a work with no call.
    """
    steps = [("delivered", task) for task in range(5)]
    for task in range(5):
        steps.insert(len(steps) if task else before_the_ack, ("acknowledged", task))
        steps += [("called", task), ("answered", task)] * 2
    events = [(0.001 * n, what, task, process) for n, (what, task) in enumerate(steps)]

    assert share_linked_rightly(events, message) == 1
