"""`meshsleuth inject` and `meshsleuth faults`."""

import math
import re
import time
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
import typer

from meshsleuth.cli.commands.impact import report_fault
from meshsleuth.cli.options import Json, Project, Url, connect, parsed
from meshsleuth.cli.output import plots, terminal
from meshsleuth.common.durations import parse_duration
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.faults.rules import Kind
from meshsleuth.contracts.metrics.names import SAMPLES_ARRIVE_S

_FLAG_OF_FIELD = {
    "ttl_s": "--for",
    "delay_ms": "--delay",
    "jitter_ms": "--jitter",
    **{n: f"--{n.replace('_', '-')}" for n in ("operation", "from", "percent", "status", "seed")},
    "point": "--point",
    **{n: f"--{n.replace('_', '-')}" for n in ("max_count", "grpc_status", "field", "value")},
    **{n: f"--{n.replace('_', '-')}" for n in ("after_bytes", "bytes_per_s")},
}


def inject(
    kind: Kind,
    service: str,
    operation: Annotated[str | None, typer.Option(help="Such as 'GET /quotes/{id}'.")] = None,
    caller: Annotated[str | None, typer.Option("--from", help="Only this caller's calls.")] = None,
    percent: Annotated[float, typer.Option(help="The share of calls to hit.")] = 100,
    duration: Annotated[str, typer.Option("--for", help="When the fault expires.")] = "60s",
    delay: Annotated[str | None, typer.Option(help="For a delay: its length.")] = None,
    jitter: Annotated[str | None, typer.Option(help="For a delay: more or less.")] = None,
    status: Annotated[int | None, typer.Option(help="For an abort. By default, 503.")] = None,
    grpc_status: Annotated[str | None, typer.Option(help="For an abort of gRPC calls.")] = None,
    after_bytes: Annotated[
        int | None, typer.Option(help="For truncate: how much of the body. By default, half.")
    ] = None,
    bytes_per_s: Annotated[int | None, typer.Option(help="For throttle: the pace.")] = None,
    field: Annotated[str | None, typer.Option(help="For replace: such as items[*].price.")] = None,
    value: Annotated[str | None, typer.Option(help="For replace: JSON, or else text.")] = None,
    point: Annotated[
        str | None, typer.Option(help="For an exception or a delay in Java: see `points`.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Hit the same calls on each run.")] = None,
    max_count: Annotated[int | None, typer.Option(help="End after this many hits.")] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Wait this long first, and print the impact at the end.")
    ] = None,
    out: plots.PlotFile = None,
    url: Url = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """Delay, fail or spoil a service's calls for a while.

    Example: meshsleuth inject delay quotes --delay 200ms --percent 50 --for 2m
    """
    if not math.isfinite(percent):
        raise UserError("--percent: should be a number from 0 to 100.")
    spec = {
        "kind": kind,
        "service": service,
        "operation": operation,
        "from": caller,
        "percent": percent,
        "ttl_s": parsed("--for", parse_duration, duration),
        "delay_ms": None if delay is None else 1000 * parsed("--delay", parse_duration, delay),
        "jitter_ms": None if jitter is None else 1000 * parsed("--jitter", parse_duration, jitter),
        "status": status,
        "grpc_status": grpc_status,
        "after_bytes": after_bytes,
        "bytes_per_s": bytes_per_s,
        "field": field,
        "value": _json_or_text(value),
        "point": point,
        "seed": seed,
        "max_count": max_count,
    }
    plots.check(out)
    if out and not baseline:
        raise UserError("-o plots the impact. Add --baseline 60s.")
    client = connect(url, project)
    try:
        if baseline:
            wait_s = parsed("--baseline", parse_duration, baseline)
            # So that a mistake shows now, and not after the wait.
            if doubt := client.post("/api/v1/faults?dry_run=true", spec)["warning"]:
                terminal.warn(doubt)
            terminal.print_progress(f"Watching the baseline for {baseline}.")
            time.sleep(wait_s)
        fault = client.post("/api/v1/faults", spec)
    except UserError as error:
        message = re.sub(r"^\w+(?=:)", lambda m: _FLAG_OF_FIELD.get(m[0], m[0]), str(error))
        raise UserError(message) from None
    if fault["warning"]:
        terminal.warn(fault["warning"])
    if baseline:
        terminal.print_progress(f"Fault {fault['id']} is in force for {duration}.")
        try:
            time.sleep(fault["ttl_s"] + SAMPLES_ARRIVE_S)
        finally:
            ended = client.delete(f"/api/v1/faults/{fault['id']}")
        if not ended["matched"]:
            terminal.warn("The fault hit no call. Send traffic while it is in force.")
        report_fault(client, fault["id"], baseline, out, as_json)
    elif as_json:
        terminal.print_json(fault)
    else:
        terminal.print_result(
            f"Fault {fault['id']} is in force for {duration}: {_describe(fault)}."
        )
        terminal.print_result(
            "`meshsleuth faults` counts its hits, and `meshsleuth faults --clear` ends it."
        )


def faults(
    fault_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this fault.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="End them.")] = False,
    ended_too: Annotated[bool, typer.Option("--all", help="List ended faults too.")] = False,
    url: Url = None,
    project: Project = None,
    as_json: Json = False,
) -> None:
    """List the active faults with their hits, or clear them.

    Example: meshsleuth faults --clear
    """
    client = connect(url, project)
    path = f"/api/v1/faults/{quote(fault_id, safe='')}" if fault_id else "/api/v1/faults"
    reply = client.delete(path) if clear else client.get(path, state="all" if ended_too else None)
    items = [reply] if fault_id else reply["items"]
    if as_json:
        terminal.print_json(reply)
    elif items:
        rows = [
            (f["id"], f["state"], f["matched"], f"{f['remaining_s']:.0f}s", _describe(f))
            for f in items
        ]
        terminal.console().print(terminal.table(["id", "state", "hits>", "left>", "fault"], rows))
    else:
        terminal.print_result("No fault is active.")


def _json_or_text(value: str | None) -> object:
    try:
        return None if value is None else msgspec.json.decode(value)
    except msgspec.DecodeError:
        return value


def _describe(fault: dict[str, Any]) -> str:
    action = fault["kind"]
    if action == "delay":
        jitter = f" ± {fault['jitter_ms']:g}" if fault["jitter_ms"] else ""
        action += f" by {fault['delay_ms']:g}{jitter} ms"
    elif action == "abort":
        action += f" with {fault['grpc_status'] or fault['status']}"
    elif action == "truncate" and fault["after_bytes"] is not None:
        action += f" after {fault['after_bytes']:,} bytes"
    elif action == "throttle":
        action += f" to {fault['bytes_per_s']:,.0f} bytes a second"
    elif action == "replace":
        action += f" {fault['field']} with {msgspec.json.encode(fault['value']).decode()}"
    target = " ".join(filter(None, (fault["service"], fault["operation"], fault["point"])))
    caller = f" from {fault['from']}" if fault["from"] else ""
    limit = f", at most {fault['max_count']}" if fault["max_count"] else ""
    return f"{action}, {fault['percent']:g}% of calls to {target}{caller}{limit}"
