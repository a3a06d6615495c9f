"""An incident that is older than the window, on a real Redis and a real diagnoser."""

import time
from datetime import UTC, datetime

import pytest
from redis import Redis

from meshsleuth.contracts.records import FORMAT, Batch, encode_batch
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from tests.diagnoser.records import records_of, tree
from tests.support.harness import Mesh, eventually

PER_S, SECONDS, BROKEN_FOR_S = 5, 600, 257


def as_text(time_s):
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.mark.parametrize(
    ("symptom", "broken"),
    [("failures", {"phase": "exception", "status": 500}), ("slow", {"own_ms": 400})],
)
def test_the_onset_is_found_before_the_window(tmp_path, symptom, broken):
    with Mesh(tmp_path) as mesh, Redis.from_url(mesh.redis_url) as redis:
        mesh.wait_until_ready()
        mesh.stop("diagnoser")
        redis.flushall()
        end_s = int(time.time())
        first_s, onset_s = end_s - SECONDS, end_s - BROKEN_FOR_S
        for second in range(first_s, end_s):
            call = tree("web", **(broken if second >= onset_s else {}))
            records = [records_of(call, at_s=0)[0] for _ in range(PER_S)]
            batch = encode_batch(Batch(FORMAT, None, 0, 0, records))
            redis.xadd(PARTITION_KEYS[0].stream, {"batch": batch}, f"{second}500-0")
        mesh.start_diagnoser()
        eventually(lambda: not redis.xlen(PARTITION_KEYS[0].stream))

        baseline = f"{as_text(first_s)}/{as_text(first_s + 120)}"
        first = mesh.get(f"ranking?end={as_text(end_s)}&window=1m&baseline={baseline}")["ranking"][
            0
        ]

    assert first["symptom"] == symptom
    assert datetime.fromisoformat(first["since"]).timestamp() == onset_s
