"""A container image as a workload. Its containers would outlive us, so they are journalled."""

import secrets
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from meshsleuth.campaigns.plans.model import Workload
from meshsleuth.campaigns.undo.journal import Journal
from meshsleuth.campaigns.workloads.base import Load
from meshsleuth.common.errors import UserError
from meshsleuth.injectors.connectors import Connector, SshSettings

_LABEL = "meshsleuth.workload"
_AWAIT = 'status=$(docker wait "$1") || exit; docker logs --tail 12 "$1"; exit "$status"'


def remove_containers(machine: Connector, batch: str) -> None:
    listed = machine.run(["docker", "ps", "--all", "--quiet", f"--filter=label={_LABEL}={batch}"])
    if containers := listed.split():
        machine.run(["docker", "rm", "--force", "--volumes", *containers])


class ImageLoad(Load):
    def __init__(self, workload: Workload, machines: Sequence[Connector], journal: Journal) -> None:
        super().__init__(workload, machines)
        self._journal = journal
        self._batches: dict[str, Connector] = {}

    def start(self) -> None:
        for machine in self.machines:
            connector = {"type": "docker"}
            if isinstance(machine.settings, SshSettings):
                login = machine.settings.model_dump(mode="json", exclude={"name"})
                connector = {"type": "docker-ssh", **login}
            owes = {
                "what": f"the workload's containers on {machine.host}",
                "stack": {"connector": connector},
                "folder": str(machine.folder),
            }
            self._journal.write("start containers", id=(batch := secrets.token_hex(6)), owes=owes)
            self._batches[batch] = machine
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._start_one, list(self._batches) * self.workload.replicas))

    def _start_one(self, batch: str) -> None:
        workload, machine = self.workload, self._batches[batch]
        flags = [f"--label={_LABEL}={batch}", f"--network={workload.network}"]
        command = [
            "docker",
            "run",
            "--detach",
            *flags,
            "--env-file=/dev/stdin",
            workload.image or "",
        ]
        own = workload.command or []
        command += [*(shlex.split(own) if isinstance(own, str) else own), *workload.args]
        # On its input, the environment stays out of that machine's list of processes.
        variables = "".join(f"{name}={value}\n" for name, value in workload.env.items())
        container = machine.run(command, given=variables).strip()
        self.processes.append(machine.start(["sh", "-c", _AWAIT, "sh", container]))

    def stop(self) -> None:
        super().stop()
        errors = []
        while self._batches:
            batch, machine = self._batches.popitem()
            try:
                remove_containers(machine, batch)
                self._journal.write("removed containers", id=batch, paid=True)
            except UserError as error:
                errors.append(str(error))
        if errors:
            raise UserError(" ".join(errors))
