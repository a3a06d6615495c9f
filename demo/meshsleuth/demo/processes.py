"""Child processes that cannot outlive us, even if we are killed."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from meshsleuth.common.errors import UserError

# The keeper leads the children's process group, and ends it when our end of the pipe closes.
_KEEPER = "read -r _; kill -KILL 0"
_GRACE_S = 4.0


class ProcessGroup:
    def __init__(self, log_folder: Path) -> None:
        self._log_folder = log_folder
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(
        self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> None:
        with (self._log_folder / f"{name}.log").open("w") as log:
            self._children[name] = subprocess.Popen(
                command,
                env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **(env or {})},
                cwd=self._log_folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=self._keeper.pid,
            )

    def check(self) -> None:
        for name, child in self._children.items():
            if child.poll():
                log = (self._log_folder / f"{name}.log").read_text(errors="replace")
                raise UserError(f"The demo's {name} ended early. It says:\n{log[-2000:]}")

    def close(self) -> None:
        """Nothing that the demo holds is worth a slow exit."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._keeper.pid, signal.SIGKILL)
        give_up = time.monotonic() + _GRACE_S
        for child in (*self._children.values(), self._keeper):
            child.wait(max(0.1, give_up - time.monotonic()))
