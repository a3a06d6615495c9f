"""`meshsleuth status`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from meshsleuth.cli.options import Json, Project, Url, connect
from meshsleuth.cli.output import terminal

_COUNTERS = {
    "queued_records": "records wait for Redis",
    "dropped_records": "records dropped",
    "unparsed_connections": "HTTP connections relayed unread",
    "refused_connections": "connections turned away: raise the sidecar's limit of open files",
}
_ORDINARY_QUEUE = 2000
_OPERATIONS_SHOWN = 2


def status(url: Url = None, project: Project = None, as_json: Json = False) -> None:
    """Show each service's sidecars, what they saw in five minutes, and what they cannot see.

    Example: meshsleuth status
    """
    client = connect(url, project)
    listing = client.get("/api/v1/services")
    ranking = client.get("/api/v1/ranking")
    faults = client.get("/api/v1/faults")["items"]
    if as_json:
        verdict = {name: ranking[name] for name in ("status", "summary", "transactions", "quality")}
        parts = {"attacher": listing["attacher"], "services": listing["items"], "faults": faults}
        terminal.print_json({"url": client.url, **verdict, **parts})
        return
    terminal.print_result(f"Diagnoser at {client.url}. {ranking['status']}: {ranking['summary']}")
    if faults:
        terminal.print_result(f"Active faults: {len(faults)}. See `meshsleuth faults`.")
    for subject in ranking["quality"]["unmatched_checks"]:
        terminal.print_result(f"The check on {subject} has matched nothing. Check its spelling.")
    if listing["items"]:
        print_services(listing, heard=not ranking["quality"]["redis_problem"])
    else:
        terminal.print_result(
            "No sidecar has reported yet. Each needs the same --redis as the diagnoser."
        )


def print_services(listing: dict[str, Any], *, heard: bool = True) -> None:
    """Unless Redis lets sidecars and the attacher be `heard`, their silence says nothing."""
    services = listing["items"]
    headings = ["service", "sidecars>", "calls>", "failed>", "background>", "operations"]
    rows = [
        (
            s["name"],
            s["sidecars"],
            s["calls"],
            s["failed_calls"],
            s["background_calls"],
            _busiest(s),
        )
        for s in services
    ]
    terminal.console().print("", terminal.table(headings, rows), "", sep="\n")
    if not heard:
        return
    for service in services:
        for note in _notes(service):
            terminal.print_result(f"{service['name']}: {note}")
    if any(c["unseen_connections"] for service in services for c in service["containers"]):
        terminal.print_result(
            "`meshsleuth attach --restart` makes unseen connections open again, in sight."
        )
    if listing["attacher"] == "silent":
        terminal.print_result(
            "The attacher has stopped, so new containers get no sidecar. Attach again."
        )


def _busiest(service: dict[str, Any]) -> str | None:
    operations = sorted(service["operations"], key=lambda operation: -operation["calls"])
    names = [operation["name"] for operation in operations[:_OPERATIONS_SHOWN]]
    more = len(operations) - len(names)
    return ", ".join(names) + (f" and {more} more" if more else "") or None


def _notes(service: dict[str, Any]) -> Iterator[str]:
    instances = service["instances"]
    for instance in instances:
        if instance["state"] == "silent":
            yield f"a sidecar has been silent since {instance['last_seen'][:19]}Z."
        for job, count in instance["job_restarts"].items():
            times = _times(count)
            yield f"a sidecar's job '{job}' failed {times} and was restarted. Its log says why."
    # A diagnoser of an earlier version does not send this field.
    reasons = {instance.get("inbound_left_alone") for instance in instances}
    for reason in sorted(filter(None, reasons)):
        yield f"its inbound traffic is left alone: {reason.rstrip('.')}."
    if not instances and not service["containers"]:
        yield "it has no sidecar, and is seen by its callers only."
    for container in service["containers"]:
        yield from _container_notes(container)
    for name, words in _COUNTERS.items():
        count = sum(instance[name] for instance in instances)
        if count > (_ORDINARY_QUEUE if name == "queued_records" else 0):
            yield f"{count:,} {words}."
    if service["skipped_checks"]:
        yield f"{service['skipped_checks']:,} checks skipped."


def _container_notes(container: dict[str, Any]) -> Iterator[str]:
    name = container["name"]
    if exit_note := _exit_note(container):
        yield f"{name} {exit_note}."
    if container["skipped"] and not container["fate"]:
        yield f"{name} has no sidecar: {container['skipped']}."
    elif container["problem"]:
        yield f"the sidecar of {name} does not start: {container['problem']}"
    unseen = Counter(
        (c["direction"], c["peer"], c["port"]) for c in container["unseen_connections"]
    )
    for (direction, peer, port), count in unseen.items():
        route = f"from {peer} to port {port}" if direction == "inbound" else f"to {peer}:{port}"
        yield f"{name} has {count} unseen connection{'s' * (count > 1)} {route}."


def _exit_note(container: dict[str, Any]) -> str | None:
    fate: str | None = container["fate"]
    if not (restarts := container.get("restarts")):
        return fate
    if not fate and container["last_exit_code"] is not None:
        fate = f"exited with status {container['last_exit_code']}"
    return f"{fate or 'exited'}, and Docker has restarted it {_times(restarts)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
