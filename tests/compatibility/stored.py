"""Data as a release stored it, with what that release answered about it.

`python -m tests.compatibility.stored FOLDER` makes a new set. An old set is never changed.
"""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from contextlib import aclosing
from pathlib import Path
from unittest.mock import patch

from aiohttp.test_utils import TestClient, TestServer
from redis import Redis

from meshsleuth.contracts.records import FORMAT, Amendment, Batch, encode_batch
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS, PARTITIONS, partition_of
from meshsleuth.diagnoser.api.app import make_app
from meshsleuth.diagnoser.ingest.partition import Partition
from tests.campaigns.plan_files import client_of, run_plan, write_plan
from tests.diagnoser.otlp_intake.traced import traced_service
from tests.support.chain import running_chain
from tests.support.harness import (
    TOKEN,
    Mesh,
    eventually,
    fetch,
    listens,
    new_trace,
    require,
    run_cli,
)
from tests.support.servers import planned

QUESTIONS = [
    *("ranking?method=ochiai", "topology", "matrix?format=json", "transactions?limit=12", "runs"),
    *("campaigns", "series?service=web&metric=requests_per_s"),
]
COMMANDS = ["campaign list", "campaign plans", "campaign workers"]


def ask_redis(dump, folder, now_s, questions):
    """Load a dump, read what waits in its streams, and answer as if no time had passed."""
    mesh = Mesh(folder)
    shutil.copy(dump, folder / "dump.rdb")
    server = require("valkey-server", "redis-server")
    mesh.spawn("redis", [server, "--port", mesh.redis_port, "--bind", "127.0.0.1", "--save", ""])

    async def ask():
        async with aclosing(store.connect(mesh.redis_url)) as redis:
            for number in range(PARTITIONS):
                partition = await Partition.acquire(redis, number, "w", "fence", reclaim=False)
                while await partition.step():
                    pass
            app = make_app(redis, TOKEN, "127.0.0.1", ())
            async with TestClient(TestServer(app)) as client:
                return {q: await (await client.get(f"/api/v1/{q}")).json() for q in questions}

    try:
        eventually(lambda: listens(mesh.redis_port))
        with patch.object(store, "as_seconds", lambda _: now_s):
            return asyncio.run(ask())
    finally:
        mesh.kill("redis")


def ask_files(state, commands):
    def ask(command):
        done = run_cli(*command.split(), "--json", env={"XDG_STATE_HOME": str(state)})
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    return {command: ask(command) for command in commands}


def _fill(chain, target):
    mesh, calls = chain.mesh, [{"to": "bank"}, {"to": "orders", "calls": [{"to": "quotes"}]}]
    fault = mesh.inject(kind="abort", service="quotes", max_count=3)
    for _ in range(20):
        fetch(chain.door, headers=planned(calls=calls))
    with traced_service("gateway", mesh.url) as gateway:
        gateway.callees = [("web", chain.door, {})]
        fetch(gateway.port)
    flags = ["--build=v1", "--runs=2", "--command=sleep 3", "-o", target / "run-file.json"]
    recorded = mesh.cli("record", *flags)
    assert recorded.returncode == 0, recorded.stderr
    os.chdir(mesh.folder)
    plan = write_plan(
        Path(),
        {"kind": "abort", "service": "quotes"},
        workload=client_of(chain, calls=calls) | {"duration": "200ms"},
    )
    campaign = run_plan(plan, "--url", mesh.url, expect=1)
    assert run_cli("campaign", "workers", "east", "--add=load@east.example").returncode == 0
    trace, headers = new_trace()
    fetch(chain.door, headers=headers)
    mesh.transaction(trace)
    # These stay unread in the streams, and the verdict must find its open transaction.
    mesh.stop("diagnoser")
    fetch(chain.door, headers=planned(calls=calls))
    for name in ("web", "orders", "quotes"):
        mesh.stop(name)
    return (
        [f"faults/{fault['id']}", f"transactions/{trace}"],
        [f"campaign show {campaign['id']}"],
        trace,
    )


def make(target):
    (state := target / "state").mkdir(parents=True)
    os.environ["XDG_STATE_HOME"] = str(state)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_chain(Path(folder), f"--pid={os.getpid()}") as chain,
    ):
        questions, commands, trace = _fill(chain, target)
        redis = Redis.from_url(chain.mesh.redis_url)
        verdict = Batch(FORMAT, None, 0, 0, [Amendment(trace, "content", "late verdict")])
        redis.xadd(PARTITION_KEYS[partition_of(trace)].stream, {"batch": encode_batch(verdict)})
        for key in redis.scan_iter():
            redis.persist(key)
        redis.save()
        now_s = redis.time()[0] + 1
        shutil.copy(Path(folder, "dump.rdb"), target)
    with tempfile.TemporaryDirectory() as folder:
        answers = ask_redis(target / "dump.rdb", Path(folder), now_s, QUESTIONS + questions)
    expected = {"now_s": now_s, "redis": answers, "files": ask_files(state, COMMANDS + commands)}
    (target / "answers.json").write_text(json.dumps(expected, separators=(",", ":")))


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())
