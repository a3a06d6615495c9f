"""Put records that came by the API on the streams, beside those of the sidecars."""

from collections.abc import Mapping

from redis.asyncio import Redis

from meshsleuth.contracts.records import FORMAT, Batch, Record
from meshsleuth.contracts.redis import store


class BehindError(Exception):
    def __init__(self) -> None:
        super().__init__("The diagnoser is too far behind. Send these again shortly.")


async def submit(redis: Redis, records: Mapping[int, list[Record]]) -> None:
    """Take records by their partitions. A record's `at_s` counts from now."""
    batches = {number: Batch(FORMAT, None, 0, 0.0, some) for number, some in records.items()}
    if len(await store.append_batches(redis, batches)) < len(batches):
        raise BehindError
