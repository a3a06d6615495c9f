"""Record a build: repeat a workload, and store the traffic and the resources of each run."""

import hashlib
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import psutil

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.builds import Build
from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.run_files import RecordedRun, RunFile
from meshsleuth.loadtests.machine_speed import machine_speed
from meshsleuth.loadtests.recording import Recording
from meshsleuth.loadtests.runner import SHAPE_CUT_SHORT, Workload, run_load

_NO_TRAFFIC_S = 60


class RestartableStack(Protocol):
    def restart(self) -> None: ...

    def details(self) -> Mapping[str, Mapping[str, Any]]:
        """Return more fields for each service's trace, such as its image."""


@dataclass(frozen=True)
class TrafficSource:
    """With neither a workload nor a command, the traffic that is already there is recorded."""

    workload: Workload | None
    command: str | None
    seconds: int | None
    requests: int | None

    def fingerprint(self) -> str:
        if self.workload:
            return self.workload.fingerprint()
        text = self.command or f"{self.seconds} {self.requests}"
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class BuildRecorder:
    client: Client
    traffic: TrafficSource
    stack: RestartableStack | None
    restart: bool
    restart_command: str | None
    print_progress: Callable[[str], None]
    warn: Callable[[str], None]

    def record(
        self, file: RunFile, runs: int, save: Callable[[RunFile], None], *, replace: bool
    ) -> Build:
        """Each run is saved and stored as it ends, so an interruption loses only one."""
        fingerprint = self.traffic.fingerprint()
        for number in range(1, runs + 1):
            self.print_progress(f"Run {number} of {runs}.")
            file.runs.append(self._record_one(fingerprint, is_first=number == 1))
            save(file)
            latest = file.model_copy(update={"runs": file.runs[-1:]}).model_dump(exclude_none=True)
            path = f"/api/v1/runs?replace={replace and number == 1}"
            stored = self.client.post(path, latest, Build)
        return stored

    def _record_one(self, fingerprint: str, *, is_first: bool) -> RecordedRun:
        if self.restart_command:
            _shell("--restart-command", self.restart_command)
        elif self.restart and self.stack:
            self.stack.restart()
        recording = Recording(self.client)
        with machine_speed(is_the_stacks=self.client.is_on_this_machine) as mean_ms:
            self._send_traffic(recording, is_first=is_first)
        machine = {"memory_limit_bytes": psutil.virtual_memory().total}
        details = self.stack.details() if self.stack else defaultdict(lambda: machine)
        run = recording.finish(fingerprint, details, mean_ms())
        operations = run.traffic.operations if run.traffic else []
        if operations:
            self.print_progress(f"Recorded {sum(one.requests for one in operations):,} requests.")
        else:
            self.warn("No sidecar saw a request in this run. Send the load through the sidecars.")
        if is_first and not run.services:
            self.warn(
                "No service has resource samples for this run, so it cannot show aging. For that, "
                "make it longer, and outside Docker start each sidecar with --pid."
            )
        return run

    def _send_traffic(self, recording: Recording, *, is_first: bool) -> None:
        traffic = self.traffic
        if traffic.workload:
            progress = run_load(traffic.workload, self.client, lambda _: None)
            if progress.shapes_cut_short and is_first:
                self.warn(SHAPE_CUT_SHORT)
        elif traffic.command:
            _shell("--command", traffic.command)
        else:
            _wait_for_traffic(recording, traffic.seconds, traffic.requests)


def _shell(flag: str, command: str) -> None:
    if status := subprocess.run(command, shell=True, stdout=sys.stderr).returncode:
        raise UserError(f"{flag} ended with status {status}. The finished runs are kept.")


def _wait_for_traffic(recording: Recording, seconds: int | None, requests: int | None) -> None:
    time.sleep(seconds or 0)
    seen, progressed = 0, time.monotonic()
    while seen < (requests or 0):
        time.sleep(1)
        if (count := recording.transactions()) > seen:
            seen, progressed = count, time.monotonic()
        elif time.monotonic() > progressed + _NO_TRAFFIC_S:
            raise UserError(f"No request for {_NO_TRAFFIC_S} s. Give a load with -f or --command.")
