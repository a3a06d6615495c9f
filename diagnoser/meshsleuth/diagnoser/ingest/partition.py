"""Own one partition: read its stream, and commit what follows from it in one fenced step.

A commit holds the counters, the open transactions, the evidence and the cursor together. After
any doubt about a commit the owner starts again from what Redis holds, so a crash neither loses
nor doubles a count.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import Any, Self

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.records import FORMAT, Alias, Amendment, Sample, decode_batch
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.counts.tallies import Tally
from meshsleuth.diagnoser.ingest.assembler import Assembler
from meshsleuth.diagnoser.ingest.changes import Changes, Counted, Journal
from meshsleuth.diagnoser.ingest.retention import Command, Retention
from meshsleuth.diagnoser.storage import bucket_format, metric_series
from meshsleuth.diagnoser.storage.kept_transactions import BYTES_KEPT
from meshsleuth.diagnoser.storage.windows import CLOCK_FIELD, RETENTION_S, WIDTHS, watermark_field

logger = logging.getLogger(__name__)

LEASE_MS = 6000
"""Four renewals, so that a diagnoser that is only short of CPU keeps its partitions."""
_RENEW_AFTER_S = 1.5
_MOST_ENTRIES = 200
_STEP_BYTES = 2**18
"""Queries and the other partitions wait while a step runs, so each reads about this much."""
_ROLL_AFTER_S = 10
_FORGET_BOOT_S = 30 * 86400
_UNTIMED = (Alias, Amendment)

# A full Redis refuses only a script's first write, and never a deletion. So these two begin with
# one: only commits trim the streams and the old counts, and so make room again.
# A diagnoser that starts again under its old name need not wait for its old lease to run out.
_ACQUIRE_LUA = f"""
local holder = redis.call('GET', KEYS[1])
if holder and not (ARGV[2] == '1' and holder == ARGV[1]) then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'PX', {LEASE_MS})
redis.call('HSET', KEYS[2], 'fence', ARGV[3])
return 1
"""
_COMMIT_LUA = f"""
if redis.call('HGET', KEYS[2], 'fence') ~= ARGV[2] then return 0 end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[1], 'PX', {LEASE_MS})
local at = 3
while at <= #ARGV do
  local length = tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, at + length))
  at = at + length + 1
end
return 1
"""
_RELEASE_LUA = """
if redis.call('HGET', KEYS[2], 'fence') == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""

_decode_journal = msgspec.msgpack.Decoder(Journal).decode


class FencedOutError(Exception):
    """Another diagnoser owns the partition now."""


class Partition:
    def __init__(self, redis: Redis, number: int, consumer: str, fence: str) -> None:
        self._redis = redis
        self._names = PARTITION_KEYS[number]
        self._consumer = consumer
        self._fence = fence
        self._assembler = Assembler()
        self._retention = Retention(self._names)
        self._samples: list[Sample] = []
        self._cursor = "0-0"
        self._entries_at_once = 16
        self._commits = 0
        self._clock_s = self._committed_s = 0.0
        self._watermarks = dict.fromkeys(WIDTHS[1:], 0)
        self._expected: dict[str, int] = {}
        """The next sequence number of each sidecar's boot."""

    @classmethod
    async def acquire(
        cls, redis: Redis, number: int, consumer: str, fence: str, *, reclaim: bool
    ) -> Self | None:
        """Take the partition if it is free. `fence` must never have been used before."""
        names = PARTITION_KEYS[number]
        arguments = (names.lease, names.state, consumer, int(reclaim), fence)
        if not await redis.eval(_ACQUIRE_LUA, 2, *arguments):
            return None
        partition = cls(redis, number, consumer, fence)
        await partition._restore()
        return partition

    async def release(self) -> None:
        await self._redis.eval(_RELEASE_LUA, 2, self._names.lease, self._names.state, self._fence)

    async def _restore(self) -> None:
        names, pipeline = self._names, self._redis.pipeline(transaction=False)
        pipeline.hgetall(names.state)
        pipeline.hgetall(names.sequences)
        pipeline.zrange(names.open, 0, -1)
        for category in BYTES_KEPT:
            pipeline.zrange(names.index(category), 0, -1)
        raw_state, sequences, journals, *categories = await pipeline.execute()
        state = {name.decode(): value.decode() for name, value in raw_state.items()}
        self._cursor = state.get("cursor", "0-0")
        self._commits = int(state.get("commits", 0))
        self._clock_s = float(state.get(CLOCK_FIELD, 0))
        self._watermarks = {w: int(state.get(watermark_field(w), 0)) for w in WIDTHS[1:]}
        for boot, value in sequences.items():
            expected, seen_s = map(int, value.split())
            if seen_s < self._clock_s - _FORGET_BOOT_S:
                pipeline.hdel(names.sequences, boot)
            else:
                self._expected[boot.decode()] = expected
        await pipeline.execute()
        self._assembler.restore(map(_decode_journal, journals))
        for category, entries in zip(BYTES_KEPT, categories, strict=True):
            self._retention.restore(category, entries)

    async def step(self, on_counted: Callable[[list[Counted]], None] = lambda _: None) -> bool:
        """Read, count and commit once. Return whether more is waiting."""
        names, pipeline = self._names, self._redis.pipeline(transaction=False)
        pipeline.eval(*store.time_at(names.stream))
        pipeline.xrange(names.stream, f"({self._cursor}", "+", self._entries_at_once)
        time, entries = await pipeline.execute()
        redis_now_s = store.as_seconds(time)
        behind = len(entries) == self._entries_at_once
        commands = list(self._consume(entries))
        # Behind, time is the stream's: otherwise transactions would age while their records wait.
        self._clock_s = max(self._clock_s, 0 if behind else redis_now_s)
        self._commits += 1
        commands += await self._roll_up()
        changes = self._assembler.settle(self._clock_s)
        commands += self._store(changes)
        if commands or redis_now_s - self._committed_s > _RENEW_AFTER_S:
            await self._commit(commands)
            self._committed_s = redis_now_s
        on_counted(changes.counted)
        return behind

    def _consume(self, entries: list[tuple[bytes, dict[bytes, bytes]]]) -> Iterator[Command]:
        boots, read_bytes = set(), 0
        for entry_id, fields in entries:
            self._cursor = entry_id.decode()
            received_s = int(self._cursor.partition("-")[0]) / 1000
            self._clock_s = max(self._clock_s, received_s)
            payload = fields.get(b"batch", b"")
            read_bytes += len(payload)
            if boot := self._take_batch(payload, received_s):
                boots.add(boot)
        for boot in boots:
            yield (
                "HSET",
                self._names.sequences,
                boot,
                f"{self._expected[boot]} {self._clock_s:.0f}",
            )
        if entries:
            fitting = _STEP_BYTES * len(entries) // (read_bytes + 1)
            self._entries_at_once = min(fitting + 1, 2 * self._entries_at_once, _MOST_ENTRIES)
            milliseconds, _, sequence = self._cursor.partition("-")
            yield ("XTRIM", self._names.stream, "MINID", f"{milliseconds}-{int(sequence) + 1}")
            yield ("DECRBY", self._names.backlog, read_bytes)

    def _take_batch(self, payload: bytes, received_s: float) -> str | None:
        try:
            batch = decode_batch(payload)
        except (msgspec.DecodeError, UnicodeDecodeError):
            batch = None
        if batch is None or batch.format != FORMAT:
            logger.warning("Skipped a batch in another format. Run one version everywhere.")
            self._assembler.note_loss("unreadable", 1, received_s)
            return None
        records = batch.records
        if batch.boot:
            expected = self._expected.get(batch.boot, 0)
            if batch.sequence > expected:
                self._assembler.note_loss("dropped", batch.sequence - expected, received_s)
            self._expected[batch.boot] = max(expected, batch.sequence + len(records))
            records = records[max(0, expected - batch.sequence) :]
        shift_s = received_s - batch.sent_s
        for record in records:
            if not isinstance(record, _UNTIMED):
                record.at_s += shift_s
            if isinstance(record, Sample):
                self._assembler.note_sample(record)
                # What was logged is in the counts now, and only metrics are kept as they came.
                if record.span_s or record.resources or record.totals:
                    self._samples.append(msgspec.structs.replace(record, errors=[], line_pairs=[]))
            else:
                self._assembler.add(record, self._clock_s)
        return batch.boot

    async def _roll_up(self) -> list[Command]:
        """Sum finished buckets into the next tier, one tier in each commit."""
        done_s = int(self._clock_s) - _ROLL_AFTER_S
        for narrow, wide in pairwise(WIDTHS):
            old, new = self._watermarks[wide], done_s // wide * wide
            if new > old:
                source = self._names.tallies(narrow)
                groups = defaultdict(list)
                found: Any = await self._redis.zrangebyscore(
                    source, old, f"({new}", withscores=True
                )
                for bucket, start in found:
                    groups[int(start) // wide * wide].append(bucket)
                self._watermarks[wide] = new
                return [
                    *(
                        self._add(wide, s, bucket_format.add_up(group))
                        for s, group in groups.items()
                    ),
                    ("HSET", self._names.state, watermark_field(wide), new),
                    self._trim(narrow, min(new, self._clock_s - RETENTION_S[narrow])),
                    self._trim(WIDTHS[-1], self._clock_s - RETENTION_S[WIDTHS[-1]]),
                ]
            done_s = min(done_s, old)
        return []

    def _trim(self, width: int, before_s: float) -> Command:
        return ("ZREMRANGEBYSCORE", self._names.tallies(width), "-inf", f"({before_s}")

    def _add(self, width: int, start: int, tally: Tally) -> Command:
        self._commits += 1
        bucket = bucket_format.pack(tally, start, self._commits)
        return ("ZADD", self._names.tallies(width), start // width * width, bucket)

    def _store(self, changes: Changes) -> Iterator[Command]:
        for second, tally in changes.tallies.items():
            for width in WIDTHS:
                if width == 1 or second < self._watermarks[width]:
                    yield self._add(width, second, tally)
        if any(news := (changes.transactions, changes.early, changes.aliases)):
            journal = Journal(self._commits, self._clock_s, *news)
            yield ("ZADD", self._names.open, self._clock_s, msgspec.msgpack.encode(journal))
        yield from self._retention.file(changes.counted, self._clock_s)
        samples, self._samples = self._samples, []
        for sample in samples:
            key = self._names.samples(sample.service)
            yield ("ZADD", key, sample.at_s, msgspec.msgpack.encode(sample))
        for key in {self._names.samples(sample.service) for sample in samples}:
            yield ("ZREMRANGEBYSCORE", key, "-inf", self._clock_s - metric_series.RETENTION_S)
            yield ("EXPIRE", key, metric_series.RETENTION_S)

    async def _commit(self, commands: list[Command]) -> None:
        names = self._names
        state = ("cursor", self._cursor, "commits", self._commits, CLOCK_FIELD, self._clock_s)
        oldest_s = self._assembler.oldest_needed_s(self._clock_s)
        commands.append(("HSET", names.state, *state))
        commands.append(("ZREMRANGEBYSCORE", names.open, "-inf", f"({oldest_s}"))
        keys = [names.lease, names.state]
        flat: Iterator[Any] = chain.from_iterable((len(command), *command) for command in commands)
        if not await self._redis.eval(_COMMIT_LUA, 2, *keys, self._consumer, self._fence, *flat):
            raise FencedOutError
