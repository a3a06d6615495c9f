from meshsleuth.contracts.keys import partition_of
from meshsleuth.sidecar.outbox import Outbox


def test_a_full_queue_drops_its_oldest_and_the_sequence_number_shows_it():
    outbox = Outbox("boot", capacity=3)
    for record in range(5):
        outbox.add("key", record)

    (batch,) = outbox.batches(now=0).values()

    assert (batch.sequence, batch.records, outbox.dropped) == (2, [2, 3, 4], 2)


def test_records_that_arrive_during_a_send_survive_its_acknowledgement():
    outbox = Outbox("boot", capacity=2)
    outbox.add("key", "a")
    sent = outbox.batches(now=0)[partition_of("key")]
    outbox.add("key", "b")
    outbox.add("key", "c")

    outbox.acknowledge(partition_of("key"), sent)

    assert outbox.batches(now=0)[partition_of("key")].records == ["b", "c"]
    assert outbox.queued == 2
