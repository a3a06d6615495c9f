"""A fault as two shell commands. This is the one injector whose text reaches a shell."""

import math
from typing import Literal

from pydantic import Field

from meshsleuth.common.yaml_models import Duration, Section
from meshsleuth.injectors.base import Effect, Injection, Injector

# A job left in the background would hold a pipe open, here and in sshd, so output goes to a file.
# The guard is for other hosts, where our own time-out ends only the connection.
_SCRIPT = """
( trap 'kill $!; exit' TERM; sleep "$2" & wait; kill -KILL 0 ) >/dev/null 2>&1 &
guard=$!
if log=$(mktemp 2>/dev/null); then
  exec 3>>"$log" 4<"$log"
  rm -f "$log"
  sh -c "$1" >&3 2>&3 3>&- 4<&-; status=$?
  [ $status = 0 ] || head -c 16777216 <&4 | tail -c 65536
else
  sh -c "$1" >/dev/null 2>&1; status=$?
fi
kill $guard
exit $status
"""


class CommandFault(Section):
    kind: Literal["command"] = "command"
    run: str = Field(min_length=1)
    undo: str = Field(min_length=1, description="It must do no harm if `run` never ran.")
    service: str | None = Field(None, description="The one that a ranking should find.")
    timeout: Duration = 60.0


class Command(Injector):
    """Run a command of your own where the stack's connector leads, and another to undo it."""

    Fault = CommandFault
    target_types = ("host",)

    def find_targets(self, fault: CommandFault) -> list[str]:
        self.stack.connector.run(["true"])
        return [self.stack.connector.host]

    def apply(self, fault: CommandFault, injection: Injection) -> None:
        self._run(fault.run, fault.timeout)
        injection.remember(ran=True)

    def undo(self, fault: CommandFault, injection: Injection) -> Effect:
        self._run(fault.undo, fault.timeout)
        return Effect("ran" in injection.notes, "the command ended with status 0")

    def _run(self, text: str, timeout_s: float) -> None:
        command = ["sh", "-c", _SCRIPT, "meshsleuth", text, str(math.ceil(timeout_s) + 1)]
        self.stack.connector.run(command, timeout_s=timeout_s)
