"""A ranking over an hour against one over a minute, for 100 services with 20 operations each.

An hour of records is put on the streams with their past times, and a real diagnoser reads them.
"""

import statistics
import tempfile
import time
from pathlib import Path

import psutil
from redis import Redis

from benchmarks.support import proxies
from benchmarks.support.synthetic import CALLS, Stack
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from tests.support.harness import Mesh, eventually, fetch

PER_S, STEP_S, ROUNDS = 40, 2, 5


def ask(mesh: Mesh, window: str) -> tuple[float, dict]:
    started = time.perf_counter()
    ranking = fetch(mesh.api_port, f"/api/v1/ranking?window={window}", timeout=300).json
    return time.perf_counter() - started, ranking


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        mesh.wait_until_ready()
        mesh.stop("diagnoser")
        redis, stack = Redis.from_url(mesh.redis_url), Stack(100, 20)
        redis.flushall()
        at_s = int(time.time()) - 3600

        def catch_up() -> None:
            nonlocal at_s
            while at_s + STEP_S < time.time():
                at_s += STEP_S
                for number, batch in stack.batches(PER_S * STEP_S).items():
                    redis.xadd(PARTITION_KEYS[number].stream, {"batch": batch}, f"{at_s * 1000}-0")

        catch_up()
        mesh.start_diagnoser()
        eventually(lambda: catch_up() or not any(redis.xlen(n.stream) for n in PARTITION_KEYS), 900)
        # The diagnoser sums each bucket as it settles. Those of a backlog wait for a question.
        print(f"The first ranking after the backlog: {ask(mesh, '1h')[0]:.2f} s")
        # It also learns its baselines from the backlog, which would compete with the rankings.
        diagnoser = psutil.Process(mesh.processes["diagnoser"].pid)
        eventually(lambda: catch_up() or diagnoser.cpu_percent(3) < 30, 300)
        seconds = {"1m": [], "1h": []}
        for _ in range(ROUNDS):
            for window, times in seconds.items():
                catch_up()
                proxies.wait_until_read(mesh)
                took_s, ranking = ask(mesh, window)
                times.append(took_s)
                totals = ranking["transactions"]
                print(f"{window}: {took_s:.2f} s, {totals['passed']:,} passed")
        minute, hour = map(statistics.median, seconds.values())
        print(f"{PER_S * CALLS} calls/s: {hour:.2f} s to {minute:.2f} s: {hour / minute:.2f}")
        print(f"Redis holds {redis.info('memory')['used_memory'] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
