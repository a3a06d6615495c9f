"""Partitions and windows on a real Redis. Entries carry their own times, so hours pass at once."""

import asyncio
import random
import time

import pytest

from meshsleuth.contracts.records import FORMAT, Batch, encode_batch
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.counts.tallies import LOST, TOTAL
from meshsleuth.diagnoser.ingest.partition import FencedOutError, Partition
from meshsleuth.diagnoser.storage.windows import read_slices, read_window
from tests.diagnoser.records import records_of, tree
from tests.support.harness import Mesh

STREAM = PARTITION_KEYS[0].stream


@pytest.fixture
def on_redis(tmp_path):
    mesh = Mesh(tmp_path)
    mesh.start_redis()

    async def run(scenario):
        async with store.connect(mesh.redis_url) as redis:
            await scenario(redis)

    yield lambda scenario: asyncio.run(run(scenario))
    mesh.kill("redis")


def batch(sequence, count, age_s=0):
    records = [records_of(tree("web"), at_s=-age_s)[0] for _ in range(count)]
    return Batch(FORMAT, "boot", sequence, 0, records)


async def drain(partition):
    while await partition.step():
        pass


async def recent(redis):
    return (await read_window(redis, time.time() - 60, time.time(), time.time())).tally


def test_a_resend_counts_once_and_a_gap_counts_as_dropped(on_redis):
    async def scenario(redis):
        first = batch(0, 3)
        longer = Batch(FORMAT, "boot", 0, 0, first.records + batch(3, 2).records)
        for number, sent in enumerate([first, first, longer, batch(9, 1)]):
            await store.append_batches(redis, {0: sent})
            await drain(await Partition.acquire(redis, 0, "worker", f"f{number}", reclaim=True))
        tally = await recent(redis)
        assert (tally[TOTAL, "passed"], tally[LOST, "dropped"]) == (6, 4)
        assert await redis.xlen(STREAM) == 0
        assert await redis.get(PARTITION_KEYS[0].backlog) == b"0"

    on_redis(scenario)


def test_a_worker_that_lost_its_lease_cannot_commit(on_redis):
    async def scenario(redis):
        frozen = await Partition.acquire(redis, 0, "one", "f1", reclaim=True)
        assert await Partition.acquire(redis, 0, "two", "f2", reclaim=True) is None
        await redis.delete(PARTITION_KEYS[0].lease)
        successor = await Partition.acquire(redis, 0, "two", "f3", reclaim=False)
        await store.append_batches(redis, {0: batch(0, 2)})

        with pytest.raises(FencedOutError):
            await frozen.step()
        await drain(successor)
        assert (await recent(redis))[TOTAL, "passed"] == 2

    on_redis(scenario)


def test_an_unreadable_entry_is_counted_and_passed_over(on_redis):
    async def scenario(redis):
        await redis.xadd(STREAM, {"batch": b"\xc1 junk"})
        await store.append_batches(redis, {0: batch(0, 1)})
        await drain(await Partition.acquire(redis, 0, "worker", "f", reclaim=True))
        tally = await recent(redis)
        assert (tally[TOTAL, "passed"], tally[LOST, "unreadable"]) == (1, 1)

    on_redis(scenario)


def test_every_window_is_exact_across_tiers_and_late_arrivals(on_redis):
    async def scenario(redis):
        rng, now = random.Random(1), int(time.time())
        seconds = []
        for number, arrival in enumerate(range(now - 3 * 3600, now, 9)):
            age_s = rng.choice([0, 0, 0, 25, 700])
            seconds.append(arrival - age_s)
            entry = {"batch": encode_batch(batch(number, 1, age_s))}
            await redis.xadd(STREAM, entry, id=f"{arrival}500-0")
        partition = await Partition.acquire(redis, 0, "worker", "f", reclaim=True)
        for _ in range(4):
            await drain(partition)
        assert await redis.zcard(PARTITION_KEYS[0].tallies(600)) > 10

        for _ in range(100):
            start, end = sorted(now - int(10 ** rng.uniform(0, 4.1)) for _ in range(2))
            window = await read_window(redis, start, end, now_s := time.time())
            expected = sum(window.start_s <= second < window.end_s for second in seconds)
            assert window.tally[TOTAL, "passed"] == expected
            assert await read_slices(redis, start, end, now_s) == window.slices
            assert start - 60 < window.start_s <= start
            assert start < now - 1700 or (window.start_s, window.end_s) == (start, end)

    on_redis(scenario)
