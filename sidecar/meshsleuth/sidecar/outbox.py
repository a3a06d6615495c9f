"""The bounded queue of records that wait for Redis."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from meshsleuth.contracts.keys import PARTITIONS, partition_of
from meshsleuth.contracts.records import FORMAT, Batch, Record

MAX_QUEUED = 40_000
MAX_BATCH = 2_000
FULL_BATCH = 500


class _Lane:
    def __init__(self) -> None:
        self.records: deque[Record] = deque()
        self.first = 0
        """The sequence number of `records[0]`."""
        self.delivered = 0


class Outbox:
    """A record leaves only when Redis has it, or when a newer one needs its place."""

    def __init__(self, boot: str, capacity: int = MAX_QUEUED) -> None:
        self.boot = boot
        self.queued = 0
        self.dropped = 0
        self.on_first: Callable[[], None] = lambda: None
        self.on_full: Callable[[], None] = lambda: None
        self._capacity = capacity
        self._lanes = [_Lane() for _ in range(PARTITIONS)]

    def add(self, key: str, record: Record) -> None:
        lane = self._lanes[partition_of(key)]
        lane.records.append(record)
        if self.queued >= self._capacity:
            lane.records.popleft()
            lane.first += 1
            self.dropped += 1
            return
        self.queued += 1
        if self.queued == 1:
            self.on_first()
        if len(lane.records) == FULL_BATCH:
            self.on_full()

    def batches(self, now: float) -> dict[int, Batch]:
        # A lane that only dropped sends an empty batch, whose sequence number reports the loss.
        return {
            partition: Batch(FORMAT, self.boot, lane.first, now, [*islice(lane.records, MAX_BATCH)])
            for partition, lane in enumerate(self._lanes)
            if lane.records or lane.first > lane.delivered
        }

    def acknowledge(self, partition: int, batch: Batch) -> None:
        lane = self._lanes[partition]
        lane.delivered = batch.sequence + len(batch.records)
        while lane.first < lane.delivered:
            lane.records.popleft()
            lane.first += 1
            self.queued -= 1
