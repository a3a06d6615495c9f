"""`meshsleuth up` on twenty services against `docker compose up -d`, and `attach` on the same."""

import statistics
import time
from collections.abc import Callable

from benchmarks.support.wide_stack import SERVICES, wide_stack
from tests.support.stacks import Stack

ROUNDS = 3


def seconds(command: Callable[..., object], *arguments: str) -> float:
    started = time.monotonic()
    command(*arguments)
    return time.monotonic() - started


def until_covered(stack: Stack, command: str) -> float:
    elapsed = seconds(stack.watch, command)
    assert len(stack.sidecars()) == len(SERVICES), f"`{command}` returned too early"
    stack.cli("down", "--purge")
    return elapsed


def main() -> None:
    rounds = []
    with wide_stack() as (stack, _):
        for _ in range(ROUNDS):
            plain = seconds(stack.compose, "up", "-d")
            rounds.append((plain, until_covered(stack, "attach"), until_covered(stack, "up")))
            print("Compose {:.1f} s, attach {:.1f} s, up {:.1f} s".format(*rounds[-1]), flush=True)
    plain, attach, up = map(statistics.median, zip(*rounds, strict=True))
    print(f"Medians: Compose {plain:.1f} s, up {up:.1f} s: {up / plain:.2f} times")
    print(f"attach to the running stack: {attach:.1f} s")


if __name__ == "__main__":
    main()
