"""The records of a large stack that does not exist, to load a diagnoser with."""

import random
from collections import defaultdict

from meshsleuth.contracts.records import FORMAT, Batch, encode_batch
from meshsleuth.contracts.redis.keys import partition_of
from tests.diagnoser.records import records_of, tree

CALLS = 5
"""In each transaction. All but its first are seen by two sidecars."""


class Stack:
    def __init__(self, services: int, operations: int, seed: int = 1) -> None:
        self._random = random.Random(seed)
        names = [
            (f"service-{s}", f"GET /things-{o}/{{id}}")
            for s in range(services)
            for o in range(operations)
        ]
        self._random.shuffle(names)
        self._flows = [names[at : at + CALLS] for at in range(0, len(names), CALLS)]
        self._broken = self._flows[0][-1]

    def _call(self, name, *children):
        fails = name == self._broken and self._random.random() < 0.5
        failed = fails or any(child.phase for child in children)
        return tree(
            name[0],
            *children,
            operation=name[1],
            phase="exception" if failed else None,
            status=500 if failed else 200,
            own_ms=self._random.lognormvariate(1, 0.5),
            gap_ms=self._random.lognormvariate(-1, 0.4),
            response_bytes=self._random.randrange(200, 210),
        )

    def batches(self, transactions: int) -> dict[int, bytes]:
        """Return an encoded batch for each partition."""
        lanes = defaultdict(list)
        for _ in range(transactions):
            entry, first, second, third, leaf = self._random.choice(self._flows)
            below = self._call(second, self._call(third), self._call(leaf))
            records = records_of(self._call(entry, self._call(first), below), at_s=0)
            lanes[partition_of(records[0].trace)] += records
        return {n: encode_batch(Batch(FORMAT, None, 0, 0, records)) for n, records in lanes.items()}
