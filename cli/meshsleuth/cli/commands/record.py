"""`meshsleuth record`."""

from __future__ import annotations

import hashlib
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meshsleuth.cli.commands.load import SHAPE_CUT_SHORT
from meshsleuth.cli.options import Json, Project, Url, connect
from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError

if TYPE_CHECKING:
    from meshsleuth.loadtests.recording import Recording

_DEFAULT_SECONDS = 60
_DEFAULT_USERS = 10
_NO_TRAFFIC_S = 60


def record(
    build: Annotated[str, typer.Option(metavar="LABEL", help="A name for what runs now.")],
    locust_arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- LOCUST_ARGS]")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, max=100, help="How often to repeat the load.")] = 5,
    restart: Annotated[
        bool, typer.Option("--restart", help="Restart the stack before each run.")
    ] = False,
    restart_command: Annotated[str | None, typer.Option(help="Outside Docker: how to.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop the label's earlier runs.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option("-o", "--output", help="Also write a run file.")
    ] = None,
    command: Annotated[
        str | None, typer.Option(help="A shell command that sends the load.")
    ] = None,
    locustfile: Annotated[
        Path | None, typer.Option("-f", "--locustfile", help="The workload.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="The stack's URL, for Locust.")] = None,
    users: Annotated[
        int | None, typer.Option(min=1, help="How many users Locust plays. By default, 10.")
    ] = None,
    seconds: Annotated[int | None, typer.Option(min=1, max=20_000, help="By default, 60.")] = None,
    requests: Annotated[int | None, typer.Option(min=1, help="End a run after this many.")] = None,
    url: Url = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Record a build's resources under a workload, for `meshsleuth aging`.

    With no locustfile, host or command, it records the traffic that is already there.

    Example: meshsleuth record --build v2 --restart --host http://127.0.0.1:8080 --requests 4000
    """
    import psutil

    from meshsleuth.contracts.run_files import RunFile
    from meshsleuth.loadtests.recording import Recording
    from meshsleuth.loadtests.runner import Workload, run_load

    if (seconds and requests) or (command and (locustfile or host or seconds or requests)):
        raise UserError("Give one of --seconds, --requests and --command.")
    if (users or locust_arguments) and not (locustfile or host):
        raise UserError(
            "--users and arguments after -- are for Locust. Add -f or --host, or drop them."
        )
    if not (build.isprintable() and 0 < len(build) <= 200):
        raise UserError("--build: a label is one line of up to 200 characters.")
    if out and not out.absolute().parent.is_dir():
        raise UserError(f"-o: there is no folder {out.parent}. Make it first.")
    seconds = None if requests else seconds or _DEFAULT_SECONDS
    workload = None
    if locustfile or host:
        file = locustfile or Path("locustfile.py")
        workload = Workload(
            file, host, users or _DEFAULT_USERS, seconds, requests, locust_arguments or ()
        )
    fingerprint = workload.fingerprint() if workload else _hash(command or f"{seconds} {requests}")
    client = connect(url, project)
    client.post("/api/v1/verdicts", {"items": []})  # A wrong token must not cost a whole run.
    result = RunFile(version=1, build=build, runs=[])
    machine = {"memory_limit_bytes": psutil.virtual_memory().total}
    with ExitStack() as stack:
        watched = None
        if client.get("/api/v1/services")["attacher"]:
            from meshsleuth.compose.engine.client import docker_engine
            from meshsleuth.compose.recorded_stack import RecordedStack

            watched = RecordedStack(stack.enter_context(docker_engine()), client)
        elif restart and not restart_command:
            raise UserError("--restart needs a compose stack. Elsewhere, give --restart-command.")
        for number in range(1, runs + 1):
            terminal.console(stderr=True).print(f"Run {number} of {runs}.")
            if restart_command:
                _shell("--restart-command", restart_command)
            elif restart and watched:
                watched.restart()
            recording = Recording(client)
            if workload:
                result_of_load = run_load(workload, client, lambda _: None)
                if result_of_load.shapes_cut_short and number == 1:
                    terminal.warn(SHAPE_CUT_SHORT)
            elif command:
                _shell("--command", command)
            else:
                _wait_for_traffic(recording, seconds, requests)
            details: Any = watched.details() if watched else defaultdict(lambda: machine)
            result.runs.append(recording.finish(fingerprint, details))
            # Saved run by run, so that an interruption loses only the one under way.
            if out:
                terminal.write_file(out, result.model_dump_json(exclude_none=True))
            latest = result.model_copy(update={"runs": result.runs[-1:]}).model_dump(
                exclude_none=True
            )
            stored = client.post(f"/api/v1/runs?replace={replace and number == 1}", latest)
    if as_json:
        terminal.print_json(stored)
    else:
        terminal.print_result(
            f"{build} has {stored['runs']} runs. Compare it with `meshsleuth aging`."
        )


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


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
