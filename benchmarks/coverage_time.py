"""From a container's start until a sidecar carries its connections, and until `status` says so.

The container's program connects every 10 ms, and notes when a sidecar first takes the connection.
To compare with another version in the same run, name that version's `meshsleuth` command.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from tests.compose.observing import Observers
from tests.support.harness import eventually
from tests.support.stacks import docker, started_at

ROUNDS = 9
SETTLE_S = 8
"""A stack that has been left alone for a while, as it is when a user restarts a service."""


class OtherVersion(Observers):
    def __init__(self, folder: Path, program: Path) -> None:
        super().__init__(folder)
        self._program = program

    def cli(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._program, *arguments],
            env=os.environ | self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=True,
        )


def delays_s(stack: Observers) -> tuple[float, float]:
    def is_reported() -> bool:
        listed = [c for s in stack.get("services?window=1s")["items"] for c in s["containers"]]
        return any(c["id"] == job and c["sidecar"] == "live" for c in listed)

    (job,) = stack.create_jobs("covered")
    time.sleep(SETTLE_S)
    with subprocess.Popen(["docker", "start", "--attach", job], stdout=subprocess.PIPE) as run:
        carried = float(run.stdout.readline())
        eventually(is_reported)
        reported = time.time()
        started = datetime.fromisoformat(started_at(job)).timestamp()
        docker("rm", "-f", job)
    return carried - started, reported - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, help="another version's command")
    other = parser.parse_args().other
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        stacks = {"This version": running.enter_context(Observers(Path(folder)))}
        if other:
            stacks["The other"] = running.enter_context(OtherVersion(Path(folder), other.resolve()))
        for stack in stacks.values():
            stack.watch("up", "--", "app")
        rounds = [[delays_s(stack) for stack in stacks.values()] for _ in range(ROUNDS)]
    for index, what in enumerate(("carried", "reported")):
        medians = []
        for name, samples in zip(stacks, zip(*rounds, strict=True), strict=True):
            delays = [sample[index] for sample in samples]
            medians.append(statistics.median(delays))
            print(f"{name}, {what}: median {medians[-1]:.3f} s, worst {max(delays):.3f} s")
        if other:
            print(f"Ratio, {what}: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main()
