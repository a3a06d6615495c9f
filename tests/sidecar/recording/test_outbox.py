from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.contracts.records import Call
from meshsleuth.contracts.redis.keys import partition_of
from meshsleuth.sidecar.recording.outbox import Outbox


def call(name, phase=None, trace=None):
    return Call(trace or name, name, name, None, "entry", 0, "web", "GET /", None, 0, 1, 200, phase)


def deliver(outbox):
    batches = outbox.batches(now=0)
    for partition in batches:
        outbox.acknowledge(partition)
    return [record.id for batch in batches.values() for record in batch.records]


def test_a_full_queue_drops_its_oldest_and_the_sequence_number_shows_it():
    outbox = Outbox("boot", capacity=3)
    for name in "abcde":
        outbox.add("key", call(name))

    (batch,) = outbox.batches(now=0).values()

    assert (batch.sequence, deliver(outbox), outbox.dropped) == (2, ["c", "d", "e"], 2)


def test_passes_go_before_failures_in_any_partition():
    outbox = Outbox("boot", capacity=40)
    records = [call(f"{n}", "exception" if n % 25 == 0 else None) for n in range(1000)]
    for record in records:
        outbox.add(record.trace, record)

    assert sorted(deliver(outbox)) == sorted(record.id for record in records if record.phase)


def test_the_call_that_absorbed_a_failure_is_kept_with_it():
    outbox = Outbox("boot", capacity=3)
    for record in (call("db", "exception", "t"), call("web", None, "t"), *map(call, "abc")):
        outbox.add("key", record)

    assert deliver(outbox) == ["db", "web", "c"]


def test_records_that_arrive_during_a_send_survive_its_acknowledgement():
    outbox = Outbox("boot", capacity=2)
    outbox.add("key", call("a"))
    outbox.batches(now=0)
    outbox.add("key", call("b"))

    outbox.acknowledge(partition_of("key"))

    assert (outbox.queued, deliver(outbox)) == (1, ["b"])


@given(st.lists(st.sampled_from(["pass", "pass", "fail", "sent", "reply lost", "send lost"])))
def test_each_record_arrives_once_or_is_reported_lost(steps):
    outbox, arrived, expected, lost, made = Outbox("boot", capacity=4), [], 0, 0, 0
    for step in [*steps, "sent", "sent"]:
        if step in ("pass", "fail"):
            made += 1
            outbox.add("key", call(f"{made:04}", "exception" if step == "fail" else None))
            continue
        for partition, batch in outbox.batches(now=0).items():
            if step != "send lost":
                lost += max(0, batch.sequence - expected)
                arrived += [
                    record.id for record in batch.records[max(0, expected - batch.sequence) :]
                ]
                expected = max(expected, batch.sequence + len(batch.records))
            if step == "sent":
                outbox.acknowledge(partition)

    assert arrived == sorted(set(arrived))
    assert (len(arrived) + lost, lost, outbox.queued) == (made, outbox.dropped, 0)
