"""An incident that is older than the window, on a real Redis and a real diagnoser."""

import time
from datetime import datetime
from urllib.parse import urlencode

import pytest
from redis import Redis

from meshsleuth.contracts.records import FORMAT, Batch, encode_batch
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.storage.windows import as_moment
from tests.diagnoser.records import records_of, tree
from tests.support.harness import Mesh, eventually

PER_S, SECONDS, BROKEN_FOR_S = 5, 600, 257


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

        baseline = "/".join(as_moment(at_s).isoformat() for at_s in (first_s, first_s + 120))
        query = {"end": as_moment(end_s).isoformat(), "window": "1m", "baseline": baseline}
        first = mesh.get(f"ranking?{urlencode(query)}")["ranking"][0]

    assert first["symptom"] == symptom
    assert datetime.fromisoformat(first["since"]).timestamp() == onset_s
