"""Made-up traffic, written straight to Redis, for stacks that are too large or odd to run."""

import random
from collections import defaultdict
from itertools import pairwise

from meshsleuth.contracts.records import FORMAT, Batch, encode_batch
from meshsleuth.contracts.redis.keys import PARTITION_KEYS, partition_of
from tests.diagnoser.records import records_of, tree

TIERS = [
    "gateway mobile-api admin",
    "storefront checkout account search-page order-history seller-portal support",
    "cart catalog pricing orders identity reviews recommendations shipping returns billing",
    "inventory tax payments promotions profiles search-index warehouse notifications ledger media",
    "postgres-orders postgres-users redis-cache fraud-scoring carrier-gateway mailer currency "
    "object-store feature-flags audit-log",
]


def _callees():
    rng, tiers = random.Random(1), [tier.split() for tier in TIERS]
    callees = defaultdict(list)
    for number, (tier, below) in enumerate(pairwise(tiers)):
        for index, name in enumerate(below):
            callees[tier[index % len(tier)]].append(name)
        deeper = [name for later in tiers[number + 1 :] for name in later]
        for name in tier:
            callees[name].append(rng.choice([c for c in deeper if c not in callees[name]]))
    return callees


CALLEES = _callees()


def request_to_forty_services(rng, broken="payments"):
    def call(name, depth=0):
        callees = CALLEES.get(name, [])
        chosen = rng.sample(callees, min(len(callees), rng.choice([1, 1, 2]) if depth < 2 else 1))
        children = [call(callee, depth + 1) for callee in chosen]
        fails = (name == broken and rng.random() < 0.5) or any(c.phase for c in children)
        result = {"phase": "exception", "status": 500} if fails else {}
        return tree(name, *children, operation=f"GET /{name}", **result)

    return call(rng.choice(TIERS[0].split()))


def send(redis, transactions, now_s=None):
    """Take each transaction's records. Return how many bytes that added to the streams.

    With `now_s` they keep their ages. Otherwise they have just ended.
    """
    partitions = defaultdict(list)
    for records in transactions:
        partitions[partition_of(records[0].trace)] += records
    pipeline, size = redis.pipeline(transaction=False), 0
    for number, records in partitions.items():
        batch = encode_batch(Batch(FORMAT, None, 0, now_s or records[0].at_s, records))
        pipeline.xadd(PARTITION_KEYS[number].stream, {"batch": batch})
        pipeline.incrby(PARTITION_KEYS[number].backlog, len(batch))
        size += len(batch)
    pipeline.execute()
    return size


def send_to_forty_services(redis, count, rng):
    return send(redis, (records_of(request_to_forty_services(rng)) for _ in range(count)))
