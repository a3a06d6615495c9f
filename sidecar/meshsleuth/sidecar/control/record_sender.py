"""Send the outbox's records to Redis's streams, in batches."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from meshsleuth.contracts.faults.rules import HISTORY_S
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.control.redis_link import RETRY_S, RedisLink, wait_at_most
from meshsleuth.sidecar.policies import Policies
from meshsleuth.sidecar.recording.fields.field_sampler import FieldSampler
from meshsleuth.sidecar.recording.outbox import Outbox

FLUSH_INTERVAL_S = 0.2
"""With the diagnoser's tick, this puts a failure into the ranking within a second."""
_FULL_STREAM_PAUSE_S = 0.005
_BODY_BYTES_PER_TURN = 16 * 1024
"""Traffic gets its turn after so many bytes of sampled responses have been read."""


class RecordSender:
    def __init__(
        self,
        link: RedisLink,
        outbox: Outbox,
        policies: Policies,
        fields: FieldSampler,
        before_sending: Callable[[], Awaitable[None]],
    ) -> None:
        self._link = link
        self._outbox = outbox
        self._policies = policies
        self._fields = fields
        self._before_sending = before_sending

    def send_now(self) -> None:
        self._outbox.has_full_batch.set()

    async def keep_sending(self) -> None:
        outbox = self._outbox
        while True:
            await outbox.has_records.wait()
            await wait_at_most(outbox.has_full_batch, FLUSH_INTERVAL_S)
            outbox.has_full_batch.clear()
            try:
                while await self._flush():
                    pass
            except store.STORE_ERRORS as error:
                self._link.note_loss(error)
                await asyncio.sleep(RETRY_S)
            if not outbox.queued:
                outbox.has_records.clear()

    async def send_last_records(self) -> None:
        with suppress(*store.STORE_ERRORS):
            async with asyncio.timeout(2):
                await self._flush()
                while self._outbox.queued:
                    await asyncio.sleep(_FULL_STREAM_PAUSE_S)
                    await self._flush()

    async def _flush(self) -> bool:
        """Send one batch to each partition, and say whether one of them has more waiting."""
        await self._read_sampled_bodies()
        await self._before_sending()
        await self._send_renames()
        if self._link.is_lost:
            # Cheaper than encoding a full queue for nothing, twice a second.
            await self._link.redis.ping()
        self._fields.read_some(_BODY_BYTES_PER_TURN)
        taken = await store.append_batches(self._link.redis, self._outbox.batches(time.monotonic()))
        return sum(map(self._outbox.acknowledge, taken)) > 0

    async def _read_sampled_bodies(self) -> None:
        while self._fields.unread_bytes > _BODY_BYTES_PER_TURN:
            self._fields.read_some(_BODY_BYTES_PER_TURN)
            await asyncio.sleep(0)

    async def _send_renames(self) -> None:
        for service, policy in list(self._policies.items()):
            for old, new in list(policy.namer.renames.items()):
                await self._link.redis.hset(keys.RENAMES, f"{service} {old}", new)
                await self._link.redis.expire(keys.RENAMES, HISTORY_S)
                if policy.namer.renames.get(old) == new:  # It may have changed meanwhile.
                    del policy.namer.renames[old]
