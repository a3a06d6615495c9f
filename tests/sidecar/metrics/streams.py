"""The records that sidecars have sent to a Redis which no diagnoser reads."""

import msgspec
from redis import Redis

from meshsleuth.contracts.records import Batch
from meshsleuth.contracts.redis.keys import PARTITION_KEYS


def records_of(mesh, kind):
    with Redis.from_url(mesh.redis_url) as redis:
        entries = [entry for names in PARTITION_KEYS for _, entry in redis.xrange(names.stream)]
    batches = (msgspec.msgpack.decode(*entry.values(), type=Batch) for entry in entries)
    return [record for batch in batches for record in batch.records if isinstance(record, kind)]
