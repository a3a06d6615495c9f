"""Attach to ten running containers, against starting ten sidecar containers by hand.

Also: how long three replicas go uncovered after a restart.
"""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from meshsleuth.contracts.directory import OWN_GROUP
from meshsleuth.contracts.heartbeats import READY_LINE
from tests.harness import eventually
from tests.stacks import SERVERS_IMAGE, Stack, docker

ROUNDS = 3
SERVICE = f"{{image: {SERVERS_IMAGE}, command: sleep infinity, stop_signal: SIGKILL}}"


def by_hand(stack: Stack) -> float:
    """All ten at once, until each says that it runs. No Redis and no diagnoser is started."""
    started, runs = time.monotonic(), []
    for watched in stack.containers():
        command = ["docker", "run", f"--label=meshsleuth.project={stack.name}"]
        command += [
            "--label=meshsleuth.role=by-hand",
            f"--user=0:{OWN_GROUP}",
            "--cap-add=NET_ADMIN",
        ]
        command += [f"--network=container:{watched}", f"--pid=container:{watched}", stack.image]
        command += ["meshsleuth", "sidecar", "--transparent", "--service=s", "--redis=unix:///none"]
        runs.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    for run in runs:
        assert any(READY_LINE in line for line in run.stderr)
    elapsed = time.monotonic() - started
    docker("rm", "-f", *stack.ours())
    for run in runs:
        run.communicate()
    return elapsed


def attach(stack: Stack) -> float:
    started = time.monotonic()
    stack.watch("attach", "--project", stack.name)
    elapsed = time.monotonic() - started
    stack.cli("detach", "--purge")
    return elapsed


def recovery(stack: Stack) -> float:
    eventually(lambda: stack.is_covered("s0", 3) and not stack.ours("warden"))
    stack.compose("restart", "s0")
    started = time.monotonic()
    eventually(lambda: stack.is_covered("s0", 3))
    return time.monotonic() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        stack.folder.mkdir()
        services = "".join(f"  s{number}: {SERVICE}\n" for number in range(10))
        (stack.folder / "compose.yaml").write_text(f"services:\n{services}")
        stack.compose("up", "-d")
        pairs = [(by_hand(stack), attach(stack)) for _ in range(ROUNDS)]
        manual, ours = map(statistics.median, zip(*pairs, strict=True))
        print(f"by hand {manual:.1f} s, attach {ours:.1f} s, ratio {ours / manual:.2f}")

        stack.watch("attach")
        stack.compose("up", "-d", "--scale", "s0=3")
        waits = [recovery(stack) for _ in range(5)]
        print(f"covered again: median {statistics.median(waits):.1f} s, worst {max(waits):.1f} s")


if __name__ == "__main__":
    main()
