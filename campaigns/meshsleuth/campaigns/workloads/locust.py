"""Locust as a workload. It counts for itself, so it also sees a stack whose front door is down."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from meshsleuth.campaigns.plans.model import Workload
from meshsleuth.campaigns.workloads.base import Counts, Load
from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import read_text
from meshsleuth.contracts.api.client import Client
from meshsleuth.injectors.connectors import Connector
from meshsleuth.injectors.supervised_process import last_lines
from meshsleuth.loadtests import runner


class LocustLoad(Load):
    def __init__(
        self, workload: Workload, machines: Sequence[Connector], diagnoser: Client | None
    ) -> None:
        super().__init__(workload, machines)
        self._diagnoser = diagnoser
        self._copies: list[tuple[Connector, str]] = []

    def start(self) -> None:
        workload = self.workload
        assert workload.locustfile
        runner.check_locustfile(workload.locustfile)
        for machine in self.machines:
            files, program = [workload.locustfile, runner.HOOK], workload.locust
            variables = {"MESHSLEUTH_LOAD_PROGRESS": "-", "MESHSLEUTH_URL": ""}
            if not machine.is_local:
                files, program = self._copy(files, machine), program or "locust"
            elif self._diagnoser:
                variables["MESHSLEUTH_URL"] = self._diagnoser.url
                variables["MESHSLEUTH_TOKEN"] = self._diagnoser.token or ""
            locust = runner.Workload(
                files[0], workload.host, workload.users, None, None, workload.args, program
            )
            for _ in range(workload.replicas):
                self.processes.append(
                    machine.start(locust.command(files[1]), variables | workload.env)
                )

    def _copy(self, files: list[Path], machine: Connector) -> list[Path]:
        folder = machine.run(["mktemp", "-d"]).strip()
        self._copies.append((machine, folder))
        copies = [Path(folder, file.name) for file in files]
        for file, copy in zip(files, copies, strict=True):
            source = read_text(file, runner.MAX_LOCUSTFILE_BYTES)
            machine.run(["sh", "-c", 'cat > "$1"', "sh", str(copy)], given=source)
        return copies

    def _progress(self) -> list[runner.DetailedProgress]:
        return [runner.progress_in(process.output())[0] for process in self.processes]

    def has_begun(self) -> bool:
        return all(one.sent or one.requests or one.task_errors for one in self._progress())

    def counts(self) -> Counts:
        progress = self._progress()
        latencies_ms: Counter[float] = Counter()
        for one in progress:
            latencies_ms.update({float(ms): count for ms, count in one.latencies_ms.items()})
        requests = sum(one.requests for one in progress)
        # A task that chokes on an answer is a user who did not get what they came for.
        failures = min(requests, sum(max(one.failures, one.task_errors) for one in progress))
        waiting_s = tuple(age for one in progress for age in one.waiting_s)
        return Counts(requests, failures, latencies_ms, waiting_s)

    def problem(self) -> str | None:
        for process in self.processes:
            progress, log = runner.progress_in(process.output())
            if process.status or not (progress.sent or progress.requests):
                said = progress.task_error or last_lines(log, 8)
                return f"Locust {'ended' if process.status else 'sent no request'}. It says: {said}"
        return None

    def stop(self) -> None:
        super().stop()
        while self._copies:
            machine, folder = self._copies.pop()
            with suppress(UserError):
                machine.run(["rm", "-r", "--", folder])
