"""A consumer of a real RabbitMQ. Each body names a page, which its work then asks for."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest

from tests.sidecar.brokers.amqp_clients import connect, depth, fill, php
from tests.support.harness import eventually, fetch
from tests.support.servers import App

pytestmark = pytest.mark.slow

PAGES = ["red", "green", "blue", "pink", "grey"]


@pytest.fixture
def port(sidecar, rabbitmq):
    return sidecar.exit_to(rabbitmq)


@pytest.fixture(scope="module")
def _app():
    with App() as app:
        yield app


@pytest.fixture
def pages(sidecar, _app):
    return sidecar.exit_to(_app.port)


def consume(port, queue, count, handle, *, auto_ack=False, prefetch=0):
    """`handle` gets the channel, the delivery's tag, and the page."""
    with connect(port) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=prefetch)
        for number, (delivery, _, body) in enumerate(channel.consume(queue, auto_ack), 1):
            handle(channel, delivery.delivery_tag, f"/{body.decode()}")
            if number == count:
                break
        channel.cancel()


def settled(sidecar, queue, count):
    sidecar.wait_until_idle()
    sidecar.end_quiet_works()
    return sidecar.recorded(f"process {queue}", count)


def wait_for_sidecar(channel):
    """An acknowledgement gets no answer, so a call on another connection could overtake it."""
    channel.basic_qos(prefetch_count=0)


def pages_of(sidecar, works):
    return [[one for one in sidecar.children_of(work) if "/" in one] for work in works]


@pytest.mark.parametrize("prefetch", [1, 100])
def test_a_late_acknowledgement_ends_its_work(sidecar, port, pages, rabbitmq, queue, prefetch):
    fill(rabbitmq, queue, *PAGES)

    def handle(channel, tag, page):
        for _ in range(0 if page == "/blue" else 2):
            fetch(pages, page)
        channel.basic_ack(tag)
        eventually(lambda: len(sidecar.named(f"process {queue}")) == tag, 20)

    consume(port, queue, 5, handle, prefetch=prefetch)

    works = settled(sidecar, queue, 5)
    assert pages_of(sidecar, works) == [[f"GET /{p}"] * 2 * (p != "blue") for p in PAGES]
    assert {(work.service, work.caller, work.phase) for work in works} == {("app", "other", None)}
    assert sidecar.counts(queue) == (0, 5)


def test_the_wait_behind_another_message_is_not_a_works_own_time(
    sidecar, port, pages, rabbitmq, queue
):
    fill(rabbitmq, queue, "slow", "quick")
    sidecar.break_broker("delay", "GET /slow", delay_ms=300)

    def handle(channel, tag, page):
        fetch(pages, page)
        channel.basic_ack(tag)
        sidecar.recorded(f"process {queue}", tag)

    consume(port, queue, 2, handle)

    slow, quick = settled(sidecar, queue, 2)
    assert slow.duration_ms >= 300
    assert quick.at_s - quick.duration_ms / 1000 >= slow.at_s - 0.001


def test_an_early_acknowledgement_starts_its_work(sidecar, port, pages, rabbitmq, queue):
    fill(rabbitmq, queue, *PAGES)

    def handle(channel, tag, page):
        eventually(lambda: len(sidecar.monitor.works.by_tag) == 6 - tag, 20)
        channel.basic_ack(tag)
        eventually(lambda: len(sidecar.monitor.works.by_tag) == 5 - tag, 20)
        fetch(pages, page)
        fetch(pages, page)

    consume(port, queue, 5, handle)

    assert pages_of(sidecar, settled(sidecar, queue, 5)) == [[f"GET /{p}"] * 2 for p in PAGES]


def test_with_no_acknowledgement_a_work_ends_with_its_last_call(
    sidecar, port, pages, rabbitmq, queue
):
    fill(rabbitmq, queue, PAGES[0])

    def handle(channel, tag, page):
        fetch(pages, page)
        sidecar.recorded(f"GET {page}")
        sidecar.end_quiet_works()
        fill(rabbitmq, queue, *PAGES[tag : tag + 1])

    consume(port, queue, 5, handle, auto_ack=True)

    works = settled(sidecar, queue, 5)
    assert pages_of(sidecar, works) == [[f"GET /{page}"] for page in PAGES]
    assert works[0].at_s == sidecar.named("GET /red")[0].at_s


def test_a_refusal_fails_the_work_and_a_second_delivery_does_not_count(sidecar, port, queue):
    fill(port, queue, "red")

    printed = php(
        port,
        f"""$channel->basic_get('{queue}')->nack(true);
        while (!$again = $channel->basic_get('{queue}'));
        $again->reject(false);
        echo $again->body;""",
    )

    assert printed == "red"
    assert {work.reason for work in settled(sidecar, queue, 2)} == {
        "the consumer gave the message back to its queue",
        "the consumer rejected the message",
    }
    assert sidecar.counts(queue) == (1, 1)


def test_a_message_that_is_given_back_fails_while_its_consumer_stays(sidecar, port, queue):
    fill(port, queue, "red")
    with connect(port) as connection:
        channel = connection.channel()
        channel.basic_reject(channel.basic_get(queue)[0].delivery_tag, requeue=True)
        wait_for_sidecar(channel)
        sidecar.end_quiet_works()

        assert sidecar.failures == [(f"process {queue}", None)]


def test_what_a_leaving_consumer_had_fetched_ahead_is_no_work(sidecar, port, rabbitmq, queue):
    fill(rabbitmq, queue, *PAGES)

    def handle(channel, tag, _):
        wait_for_sidecar(channel)
        channel.cancel()
        channel.basic_ack(tag)

    consume(port, queue, 1, handle)

    assert not settled(sidecar, queue, 1)[0].phase
    eventually(lambda: depth(rabbitmq, queue) == 4)


def test_a_consumer_that_dies_fails_only_the_work_at_hand(sidecar, port, pages, rabbitmq, queue):
    fill(rabbitmq, queue, *PAGES)
    channel = connect(port).channel()
    next(channel.consume(queue))
    eventually(lambda: len(sidecar.monitor.works.open) == len(PAGES))
    fetch(pages, "/red")

    channel.connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)

    (work,) = settled(sidecar, queue, 1)
    assert work.reason == "the consumer left without acknowledging the message"
    assert pages_of(sidecar, [work]) == [["GET /red"]]
    assert not sidecar.monitor.works.open


def test_the_reply_to_a_request_is_no_work(sidecar, port):
    with connect(port) as connection:
        channel = connection.channel()
        replies = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_publish("", replies, b"", pika.BasicProperties(correlation_id="7"))
        next(channel.consume(replies, auto_ack=True))

    sidecar.recorded("publish {id}")
    assert not settled(sidecar, "{id}", 0)
    assert sidecar.counts("{id}") == (0, 0)


def test_a_delay_counts_as_the_works_time(sidecar, port, rabbitmq, queue):
    fill(rabbitmq, queue, "red")
    sidecar.inject("delay", f"process {queue}", delay_ms=150)

    consume(port, queue, 1, lambda channel, tag, _: channel.basic_ack(tag))

    assert settled(sidecar, queue, 1)[0].duration_ms >= 150


def test_a_work_that_hangs_goes_on_when_the_fault_ends(sidecar, port, pages, rabbitmq, queue):
    fill(rabbitmq, queue, "red")
    sidecar.inject("hang", f"process {queue}")
    with ThreadPoolExecutor() as pool:
        consuming = pool.submit(
            consume, port, queue, 1, lambda *given: fetch(pages, given[2]), auto_ack=True
        )
        eventually(lambda: sidecar.monitor.faults.matched)
        sidecar.end_quiet_works(after_s=15)
        was_waiting = not consuming.done()

        sidecar.clear_faults()

        consuming.result(20)
    assert was_waiting
    assert pages_of(sidecar, settled(sidecar, queue, 1)) == [["GET /red"]]


@pytest.mark.parametrize(("kind", "handled"), [("reset", []), ("lose_reply", ["/red"])])
def test_a_broken_work_leaves_its_message_queued(sidecar, port, rabbitmq, queue, kind, handled):
    fill(rabbitmq, queue, "red")
    sidecar.inject(kind, f"process {queue}")
    seen = []

    def handle(channel, tag, page):
        seen.append(page)
        channel.basic_ack(tag)

    with pytest.raises(pika.exceptions.StreamLostError):
        consume(port, queue, 1, handle)

    assert seen == handled
    assert settled(sidecar, queue, 1)[0].reason == "connection reset"
    eventually(lambda: depth(rabbitmq, queue) == 1)
