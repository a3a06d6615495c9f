"""Measure what a container's log costs the attacher, from silence to a flood of distinct errors.

    python -m benchmarks.log_flood

Each row gives the attacher's CPU and memory, Redis's growth, the error lines that were counted, and
the time until a restarted neighbour has its sidecar again.
"""

import tempfile
import time
from pathlib import Path

from meshsleuth.compose.project import REDIS_SOCKET
from tests.support.harness import eventually
from tests.support.stacks import SERVERS_IMAGE, Stack, docker, main_process

SECONDS = 10
LOADS = [
    ("silent", "INFO", 0),
    ("ordinary lines", "INFO", 200),
    ("ordinary lines", "INFO", 2000),
    ("distinct errors", "ERROR", 200),
    ("distinct errors", "ERROR", 50_000),
]
COMPOSE = f"""
services:
  writer: &idle {{image: {SERVERS_IMAGE}, command: sleep 600, stop_signal: SIGKILL}}
  neighbour: *idle
"""
WRITER = """
import random, sys, time
level, rate, seconds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
start, words = time.monotonic(), "cart price stock order user item tax bill".split()
with open("/proc/1/fd/1", "w") as log:
    for tick in range(seconds * 10):
        for _ in range(rate // 10):
            text = " ".join(random.choices(words, k=8 if level == "ERROR" else 1))
            print(f"2030-01-31 12:00:00,123 {level} no {text} for {tick}", file=log)
        log.flush()
        time.sleep(max(0, start + (tick + 1) / 10 - time.monotonic()))
"""


def redis_bytes(stack: Stack) -> int:
    info = docker("exec", *stack.ours("redis"), "redis-cli", "-s", REDIS_SOCKET, "info", "memory")
    return int(info.partition("used_memory:")[2].split()[0])


def measure(stack: Stack, level: str, rate: int) -> str:
    leader = main_process(stack.ours("attacher")[0])
    attacher = [leader, *leader.children()][-1]
    errors, stored = stack.get("errors?window=10m")["count"], redis_bytes(stack)
    start, cpu_s = time.monotonic(), sum(attacher.cpu_times()[:2])
    writer = stack.container("writer")
    docker("exec", "-d", writer, "python", "-c", WRITER, level, rate, SECONDS)
    time.sleep(SECONDS / 2)
    docker("restart", stack.container("neighbour"))
    restarted = time.monotonic()
    eventually(lambda: stack.sidecar_of("neighbour") and stack.is_covered("neighbour"))
    covered_s = time.monotonic() - restarted
    time.sleep(max(0, start + SECONDS - time.monotonic()))
    share = (sum(attacher.cpu_times()[:2]) - cpu_s) / (time.monotonic() - start)
    time.sleep(3)
    counted = stack.get("errors?window=10m")["count"] - errors
    return (
        f"{share:6.1%} of a core {attacher.memory_info().rss / 2**20:4.0f} MiB, "
        f"Redis {(redis_bytes(stack) - stored) / 1024:+5.0f} KiB, "
        f"{counted:6} counted, sidecar in {covered_s:.2f} s"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        stack.write("compose.yaml", COMPOSE)
        stack.watch("up")
        for name, level, rate in LOADS:
            print(f"{name:16}{rate:6}/s {measure(stack, level, rate)}", flush=True)


if __name__ == "__main__":
    main()
