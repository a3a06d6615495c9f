"""The memory that we add to a stack of two services and to one of twenty, after load.

It is proportional memory (PSS), in which a page that processes share is counted once in all.
"""

import http.client
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil

from benchmarks.support.wide_stack import SERVICES, wide_stack
from tests.support.harness import eventually
from tests.support.stacks import Stack

USERS, REQUESTS_PER_USER = 8, 200
SETTLE_S = 5
PER_STACK = ("sidecars", "launcher", "attacher")


def send_requests(port: int) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for number in range(REQUESTS_PER_USER):
            connection.request("GET", f"/orders/{number}")
            assert b"4210" in connection.getresponse().read()


def megabytes_by_role(stack: Stack) -> Counter[str]:
    sidecars, total = list(stack.sidecars().values()), Counter()
    for info in stack.inspect_ours():
        first = psutil.Process(info["State"]["Pid"])
        for process in (first, *first.children(recursive=True)):
            role = (
                "sidecars" if process in sidecars else info["Config"]["Labels"]["meshsleuth.role"]
            )
            total[role] += process.memory_full_info().pss / 1e6
    return total


def measure(stack: Stack, services: list[str], ports: list[int]) -> float:
    """Grow the stack to these services, and send load to these ports."""
    stack.watch("up", "--", *services)
    with ThreadPoolExecutor(USERS) as pool:
        for port in ports:
            list(pool.map(send_requests, [port] * USERS))
    # Each service gets its own users' requests, and its partner's.
    calls = 2 * USERS * REQUESTS_PER_USER
    eventually(lambda: all(stack.service(name)["calls"] == calls for name in services), 60)
    time.sleep(SETTLE_S)
    assert len(stack.sidecars()) == len(services)
    by_role = megabytes_by_role(stack)
    parts = ", ".join(f"{role} {megabytes:.0f} MB" for role, megabytes in by_role.most_common())
    print(f"{len(services)} services: {parts}", flush=True)
    return sum(by_role[role] for role in PER_STACK)


def main() -> None:
    with wide_stack() as (stack, ports):
        few = measure(stack, SERVICES[:2], [ports[name] for name in SERVICES[:2]])
        many = measure(stack, SERVICES, [ports[name] for name in SERVICES[2:]])
    print(f"Each further service: {(many - few) / (len(SERVICES) - 2):.1f} MB")
    print(f"Sidecars, launcher and attacher for {len(SERVICES)} services: {many:.0f} MB")


if __name__ == "__main__":
    main()
