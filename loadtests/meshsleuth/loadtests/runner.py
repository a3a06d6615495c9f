"""Run a locustfile in a process of its own, since importing Locust patches the interpreter."""

import hashlib
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import read_bytes, refuse_utf16
from meshsleuth.common.redaction import redact
from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.metrics.latencies import QUANTILES, quantile

SHAPE_CUT_SHORT = (
    "The load stopped before its LoadTestShape had ended. "
    "Raise --seconds or --requests to run all of it."
)
HOOK = Path(__file__).with_name("meshsleuth_hook.py")
MAX_LOCUSTFILE_BYTES = 20 * 2**20
_STOP_TIMEOUT_S = 5
_LOG_TAIL_LINES = 25
_PROGRESS_LINE = re.compile(r"meshsleuth progress (\{.*\]\})\n")


@dataclass(frozen=True)
class Workload:
    locustfile: Path
    host: str | None = None
    users: int = 10
    seconds: int | None = None
    requests: int | None = None
    locust_arguments: Sequence[str] = ()
    locust: str | None = None
    """Another Locust than ours, for a locustfile that needs packages of its own."""
    workers: int = 1

    def command(self, hook: Path = HOOK) -> list[str]:
        command = [self.locust] if self.locust else [sys.executable, "-m", "locust"]
        command += ["-f", f"{self.locustfile},{hook}", "--headless", "--only-summary"]
        command += [f"--users={self.users}", f"--spawn-rate={self.users}"]
        # Failed requests are what we came for. And a request cut off by the end of the test
        # would look like one that the service never answered.
        command += ["--exit-code-on-error=0", f"--stop-timeout={_STOP_TIMEOUT_S}"]
        if self.workers > 1:
            # Locust's master would listen on every address, at a port that two runs would share.
            port = _free_port()
            command += [f"--processes={self.workers}", "--master-bind-host=127.0.0.1"]
            command += [f"--master-bind-port={port}", f"--master-port={port}"]
        if self.host:
            command.append(f"--host={self.host}")
        if self.seconds:
            command.append(f"--run-time={self.seconds}s")
        return [*command, *self.locust_arguments]

    def fingerprint(self) -> str:
        """Return a hash of what decides the traffic, wherever the file and the stack are."""
        source = self.locustfile.read_bytes() if self.locustfile.is_file() else b""
        shape = (self.users, self.seconds, self.requests, list(self.locust_arguments))
        return hashlib.sha256(source + repr(shape).encode()).hexdigest()[:16]

    def environment(self, client: Client) -> dict[str, str]:
        return os.environ | {
            "MESHSLEUTH_URL": client.url,
            "MESHSLEUTH_TOKEN": client.token or "",
            "MESHSLEUTH_LOAD_REQUESTS": str(self.requests or 0),
            "MESHSLEUTH_LOAD_WORKERS": str(self.workers),
        }


class Progress(msgspec.Struct):
    sent: int = 0
    requests: int = 0
    """Those that have ended."""
    failures: int = 0
    verdicts: int = 0
    unsent_verdicts: int = 0
    task_errors: int = 0
    task_error: str | None = None
    send_error: str | None = None
    unlinked_failures: int = 0
    """Those whose transaction is not known, so that they cannot become verdicts."""
    unlinked_failure: str | None = None
    shapes_cut_short: int = 0


class Failure(msgspec.Struct):
    request: str
    error: str
    count: int


class Result(Progress):
    latency_p50_ms: float = 0
    latency_p95_ms: float = 0
    latency_p99_ms: float = 0
    latency_max_ms: float = 0
    common_failures: list[Failure] = []


class DetailedProgress(Progress):
    common_failures: list[Failure] = []
    latencies_ms: dict[str, int] = {}
    waiting_s: list[float] = []
    """The age of each request in flight."""


def progress_in(output: str) -> tuple[DetailedProgress, str]:
    """Split what Locust wrote into the hook's last report and all the rest."""
    reports = _PROGRESS_LINE.findall(output) or ["{}"]
    rest = _PROGRESS_LINE.sub("", output)
    return msgspec.json.decode(reports[-1], type=DetailedProgress), rest


def check_locustfile(path: Path) -> None:
    if not path.exists():
        raise UserError(f"There is no locustfile at {path}. Name one with -f.")
    if path.is_file():
        refuse_utf16(read_bytes(path, MAX_LOCUSTFILE_BYTES), path, "Python")


def run_load(
    workload: Workload,
    client: Client,
    watch: Callable[[Progress], None],
    echo: Callable[[str], None] | None = None,
) -> Result:
    """`echo` is given each line that Locust writes, which may quote a response."""
    check_locustfile(workload.locustfile)
    with tempfile.TemporaryDirectory(prefix="meshsleuth-load-") as folder:
        progress_file, log_file = Path(folder, "progress.json"), Path(folder, "locust.log")
        environment = workload.environment(client) | {
            "MESHSLEUTH_LOAD_PROGRESS": str(progress_file),
            "PYTHONUNBUFFERED": "1",
        }
        with log_file.open("w") as log:
            try:
                process = subprocess.Popen(
                    workload.command(),
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                )
            except OSError as error:
                raise UserError(
                    f"--locust: cannot run {workload.locust}: {error.strerror}."
                ) from None
        with log_file.open("rb") as output:
            try:
                while not _has_ended(process):
                    _pass_on(output, echo)
                    watch(_read(progress_file))
            finally:
                process.terminate()
                if not _has_ended(process, _STOP_TIMEOUT_S + 2):
                    process.kill()
                _pass_on(output, echo, is_complete=True)
        progress = _read(progress_file)
        lines = log_file.read_text(errors="replace").rstrip().splitlines()
    _check(workload, progress, process.returncode, "\n".join(lines[-_LOG_TAIL_LINES:]))
    return _result_of(progress)


def _pass_on(
    output: BinaryIO, echo: Callable[[str], None] | None, *, is_complete: bool = False
) -> None:
    while echo and (line := output.readline()):
        if not (line.endswith(b"\n") or is_complete):
            output.seek(-len(line), os.SEEK_CUR)
            return
        echo(line.decode(errors="replace").rstrip())


def _result_of(progress: DetailedProgress) -> Result:
    counts = {float(ms): count for ms, count in progress.latencies_ms.items()}
    shares = {**QUANTILES, "latency_max_ms": 1}
    latencies = {name: quantile(counts, share) for name, share in shares.items()}
    for failure in progress.common_failures:
        failure.request, failure.error = redact(failure.request), redact(failure.error)
    return msgspec.convert(msgspec.structs.asdict(progress) | latencies, Result)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _has_ended(process: subprocess.Popen[bytes], within_s: float = 0.2) -> bool:
    try:
        process.wait(within_s)
    except subprocess.TimeoutExpired:
        return False
    return True


def _read(file: Path) -> DetailedProgress:
    return msgspec.json.decode(file.read_bytes() if file.exists() else b"{}", type=DetailedProgress)


def _check(workload: Workload, progress: Progress, status: int, log_tail: str) -> None:
    if progress.task_errors:
        raise UserError(
            f"A task in {workload.locustfile} raised an exception {progress.task_errors:,} times. "
            f"Mend the task. Locust says:\n{progress.task_error}"
        )
    if status:
        raise UserError(f"Locust ended with status {status}. It says:\n{log_tail}")
    if not progress.requests:
        raise UserError(
            f"{workload.locustfile} sent no request. "
            f"Give it a user with a task that calls self.client. Locust says:\n{log_tail}"
        )
