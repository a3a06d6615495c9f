"""Print the table of services, with a note on each thing that their sidecars cannot see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from meshsleuth.cli.output import terminal

if TYPE_CHECKING:
    from meshsleuth.contracts.api.services import ContainerStatus, Service, Services

_COUNTERS = {
    "queued_records": "records wait for Redis",
    "dropped_records": "records dropped",
    "unparsed_connections": "connections could not be parsed, and were passed on unread",
    "refused_connections": "connections turned away: raise the sidecar's limit of open files",
}

_ORDINARY_QUEUE = 2000

_OPERATIONS_SHOWN = 2
_QUEUES_SHOWN = 5
"""Those that have grown the most."""


def print_services(listing: Services, flags: str, *, heard: bool = True) -> None:
    """Unless Redis lets sidecars and the attacher be `heard`, their silence says nothing."""
    services = listing.items
    headings = ["service", "sidecars>", "calls>", "failed>", "background>", "operations"]
    rows = [
        (
            s.name,
            s.sidecars,
            s.calls,
            s.failed_calls,
            s.background_calls,
            _busiest(s),
        )
        for s in services
    ]
    terminal.console().print("", terminal.table(headings, rows), "", sep="\n")
    if not heard:
        return
    for service in services:
        for note in _notes(service):
            terminal.print_result(f"{service.name}: {note}")
    if any(c.unseen_connections for service in services for c in service.containers):
        terminal.print_result(
            "Unseen connections were opened before the sidecars started. "
            f"`meshsleuth attach --restart{flags}` restarts their containers, "
            "so that they open anew."
        )
    if listing.attacher == "silent":
        terminal.print_result(
            "The attacher has stopped, so new containers get no sidecar. Attach again."
        )


def _busiest(service: Service) -> str | None:
    operations = sorted(service.operations, key=lambda operation: -operation.calls)
    names = [operation.name for operation in operations[:_OPERATIONS_SHOWN]]
    more = len(operations) - len(names)
    return ", ".join(names) + (f" and {more} more" if more else "") or None


def _notes(service: Service) -> Iterator[str]:
    instances = service.instances
    for instance in instances:
        if instance.state == "silent":
            yield f"a sidecar has been silent since {instance.last_seen:%Y-%m-%dT%H:%M:%SZ}."
        for job, count in instance.job_restarts.items():
            times = _times(count)
            yield f"a sidecar's job '{job}' failed {times} and was restarted. Its log says why."
    reasons = {container.inbound_left_alone for container in service.containers}
    for reason in sorted(filter(None, reasons)):
        yield f"its inbound traffic is left alone: {reason.rstrip('.')}."
    if not instances and not service.containers:
        yield "it has no sidecar, so only its callers' sidecars see its calls."
    for container in service.containers:
        yield from _container_notes(container)
    for name, words in _COUNTERS.items():
        count = sum(getattr(instance, name) for instance in instances)
        if count > (_ORDINARY_QUEUE if name == "queued_records" else 0):
            yield f"{count:,} {words}."
    if service.hidden_by_tls:
        yield (
            "TLS hides its statements and errors. If its clients only prefer TLS, as most do, "
            f"set `services.{service.name}.decline_tls: true` in meshsleuth.yaml to read them."
        )
    queues = sorted(service.queues, key=lambda queue: queue.consumed - queue.published)
    for queue in queues[:_QUEUES_SHOWN]:
        yield f"queue {queue.name}: {queue.published:,} published, {queue.consumed:,} consumed."
    if service.skipped_checks:
        yield f"{service.skipped_checks:,} checks skipped."


def _container_notes(container: ContainerStatus) -> Iterator[str]:
    name = container.name
    if exit_note := _exit_note(container):
        yield f"{name} {exit_note}."
    if container.skipped and not container.fate:
        yield f"{name} has no sidecar: {container.skipped}."
    elif container.problem:
        yield f"the sidecar of {name} does not start: {container.problem}"
    unseen = Counter((c.direction, c.peer, c.port) for c in container.unseen_connections)
    for (direction, peer, port), count in unseen.items():
        route = f"from {peer} to port {port}" if direction == "inbound" else f"to {peer}:{port}"
        yield f"{name} has {count} unseen connection{'s' * (count > 1)} {route}."


def _exit_note(container: ContainerStatus) -> str | None:
    fate = container.fate
    if not (restarts := container.restarts):
        return fate
    if not fate and container.last_exit_code is not None:
        fate = f"exited with status {container.last_exit_code}"
    return f"{fate or 'exited'}, and has been restarted {_times(restarts)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
