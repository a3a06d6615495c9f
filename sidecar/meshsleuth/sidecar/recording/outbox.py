"""The bounded queue of records that wait for Redis."""

import asyncio
from collections import deque

from meshsleuth.contracts.records import BACKGROUND, FORMAT, Amendment, Batch, Call, Record
from meshsleuth.contracts.redis.keys import PARTITIONS, partition_of

MAX_QUEUED = 40_000
"""About 20 MB, which `docs/limits.md` promises."""
MAX_BATCH = 2_000
FULL_BATCH = 500


class _PartitionQueue:
    """One partition's records. From oldest to newest they are `sent`, `spared` and `waiting`."""

    def __init__(self) -> None:
        self.sent: list[Record] = []
        """Redis may have these already, so they keep their numbers until it says so."""
        self.sequence = 0
        """The number of `sent[0]`."""
        self.spared: deque[Record] = deque()
        """Records of failures, which were passed over when a full queue needed room."""
        self.waiting: deque[Record] = deque()
        self.unreported_drops = 0
        self._failed_traces: set[str] = set()

    def drop_a_pass(self) -> bool:
        while self.waiting:
            record = self.waiting.popleft()
            if not self._shows_a_failure(record):
                self.unreported_drops += 1
                return True
            self.spared.append(record)
        return False

    def drop_a_failure(self) -> None:
        self._failed_traces.discard(getattr(self.spared.popleft(), "trace", ""))
        self.unreported_drops += 1

    def _shows_a_failure(self, record: Record) -> bool:
        if isinstance(record, Call) and not record.flags & BACKGROUND:
            if record.phase:
                self._failed_traces.add(record.trace)
            # The calls above a failure end after it, and say whether the user's request failed.
            return record.trace in self._failed_traces
        return isinstance(record, Amendment)

    def number_next_batch(self) -> None:
        """The numbers of dropped records are left out, and that gap reports the loss."""
        self.sequence += self.unreported_drops
        self.unreported_drops = 0
        for records in (self.spared, self.waiting):
            room = min(len(records), MAX_BATCH - len(self.sent))
            self.sent += [records.popleft() for _ in range(room)]
        if not self.spared:
            self._failed_traces.clear()


class Outbox:
    """A record leaves only when Redis has it, or when a newer one needs its place."""

    def __init__(self, boot: str, capacity: int = MAX_QUEUED) -> None:
        self.boot = boot
        self.queued = 0
        self.dropped = 0
        self.has_records, self.has_full_batch = asyncio.Event(), asyncio.Event()
        self._capacity = capacity
        self._queues = [_PartitionQueue() for _ in range(PARTITIONS)]
        self._unacknowledged: set[int] = set()

    def add(self, key: str, record: Record) -> None:
        queue = self._queues[partition_of(key)]
        queue.waiting.append(record)
        if self.queued >= self._capacity:
            # The oldest pass goes. A failure goes only if nothing else is left.
            if not any(candidate.drop_a_pass() for candidate in (queue, *self._queues)):
                queue.drop_a_failure()
            self.dropped += 1
            return
        self.queued += 1
        if self.queued == 1:
            self.has_records.set()
        if len(queue.waiting) == FULL_BATCH:
            self.has_full_batch.set()

    def batches(self, now: float) -> dict[int, Batch]:
        """Return each partition's next batch, which stays the same until it is acknowledged."""
        batches = {}
        for partition, queue in enumerate(self._queues):
            if partition not in self._unacknowledged:
                if not (queue.waiting or queue.spared or queue.unreported_drops):
                    continue
                queue.number_next_batch()
                self._unacknowledged.add(partition)
            batches[partition] = Batch(FORMAT, self.boot, queue.sequence, now, queue.sent)
        return batches

    def acknowledge(self, partition: int) -> bool:
        """Forget the partition's batch, and say whether a full one waits behind it."""
        self._unacknowledged.remove(partition)
        queue = self._queues[partition]
        queue.sequence += len(queue.sent)
        self.queued -= len(queue.sent)
        queue.sent = []
        return len(queue.spared) + len(queue.waiting) >= FULL_BATCH
