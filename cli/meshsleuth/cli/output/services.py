"""Print the table of services, with a note on each thing that their sidecars cannot see."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from meshsleuth.cli.output import terminal
from meshsleuth.common.wording import counted, some_of

if TYPE_CHECKING:
    from meshsleuth.contracts.api.services import ContainerStatus, Service, Services

_COUNTERS = {
    "queued_records": "records wait for Redis",
    "dropped_records": "records dropped",
    "unparsed_connections": "connections could not be parsed, and were passed on unread",
    "refused_connections": "connections turned away: raise the sidecar's limit of open files",
}

_ORDINARY_QUEUE = 2000

_MOST_ROWS = 12
"""Quiet services fill the table up to this. One with trouble always has its row."""
_MOST_REMARKS = 8
_ROOM_FOR_TWO_OPERATIONS = 100
_QUEUES_SHOWN = 5
"""Those that have grown the most."""


def print_services(
    listing: Services, flags: str, *, heard: bool = True, unfold: bool = False
) -> None:
    """Unless Redis lets sidecars and the attacher be `heard`, their silence says nothing."""
    services = sorted(listing.items, key=lambda s: (-s.failed_calls / (s.calls or 1), s.name))
    ailing = [service for service in services if heard and any(_problems(service))]
    troubled = ailing + [s for s in services if s.failed_calls and s not in ailing]
    quiet = sorted((s for s in services if s not in troubled), key=lambda s: -s.calls)
    room = len(quiet) if unfold else max(0, _MOST_ROWS - len(troubled))
    command = f"`meshsleuth status --all{flags}`"
    terminal.console().line()
    _print_table(troubled + sorted(quiet[:room], key=lambda service: service.name))
    if folded := [service.name for service in quiet[room:]]:
        terminal.print_result(
            f"Not shown: {counted(len(folded), 'service')} with no failed call "
            f"({some_of(folded)}). {command} lists them."
        )
    terminal.console().line()
    if not heard:
        return
    remarks = _grouped(troubled + quiet, _remarks)
    shown = remarks if unfold else remarks[:_MOST_REMARKS]
    for note in _grouped(ailing, _problems) + shown:
        terminal.console().print(terminal.wrapped(note, rest="  "))
    if hidden := len(remarks) - len(shown):
        terminal.print_result(f"{command} has {counted(hidden, 'more note')}.")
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


def _print_table(services: Sequence[Service]) -> None:
    headings = ["service", "sidecars>", "calls>", "failed>", "background>", "operations"]
    rows = [
        (s.name, s.sidecars, s.calls, s.failed_calls, s.background_calls, _operations(s))
        for s in services
    ]
    optional = [] if any(service.background_calls for service in services) else ["background>"]
    terminal.console().print(terminal.table(headings, rows, optional))


def _operations(service: Service) -> str | None:
    operations = sorted(service.operations, key=lambda one: (-one.failed_calls, -one.calls))
    most = 2 if terminal.console().width >= _ROOM_FOR_TWO_OPERATIONS else 1
    return some_of([operation.name for operation in operations], most) or None


def _grouped(
    services: Sequence[Service], notes_on: Callable[[Service], Iterator[str]]
) -> list[str]:
    """A note that holds for many services is given once."""
    holders = defaultdict(list)
    for service in services:
        for note in dict.fromkeys(notes_on(service)):
            holders[note].append(service.name)
    lines: list[str] = []
    for note, names in holders.items():
        subjects = [f"Each of {some_of(names)}"] if len(names) > 3 else names
        lines += (f"{subject}: {note}" for subject in subjects)
    return lines


def _problems(service: Service) -> Iterator[str]:
    instances = service.instances
    for instance in instances:
        if instance.state == "silent":
            yield f"a sidecar has been silent since {instance.last_seen:%Y-%m-%dT%H:%M:%SZ}."
        for job, count in instance.job_restarts.items():
            times = _times(count)
            yield f"a sidecar's job '{job}' failed {times} and was restarted. Its log says why."
    for container in service.containers:
        # A job that has done its work is only worth a remark.
        if not _has_finished(container) and (exit_note := _exit_note(container)):
            yield f"{container.name} {exit_note}."
        if container.problem and (container.fate or not container.skipped):
            yield f"the sidecar of {container.name} does not start: {container.problem}"
    for name, words in _COUNTERS.items():
        count = sum(getattr(instance, name) for instance in instances)
        if count > (_ORDINARY_QUEUE if name == "queued_records" else 0):
            yield f"{count:,} {words}."
    yield from _blind_spots(service)


def _blind_spots(service: Service) -> Iterator[str]:
    reasons = {container.inbound_left_alone for container in service.containers}
    for reason in sorted(filter(None, reasons)):
        yield f"its inbound traffic is left alone: {reason.rstrip('.')}."
    for container in service.containers:
        if container.skipped and not container.fate:
            yield f"{container.name} has no sidecar: {container.skipped}."
    if service.hidden_by_tls:
        yield (
            "TLS hides its statements and errors. If its clients only prefer TLS, as most do, "
            f"set `services.{service.name}.decline_tls: true` in meshsleuth.yaml to read them."
        )
    if service.skipped_checks:
        yield f"{service.skipped_checks:,} checks skipped."


def _remarks(service: Service) -> Iterator[str]:
    if not service.instances and not service.containers:
        yield "it has no sidecar, so only its callers' sidecars see its calls."
    for container in service.containers:
        name = container.name
        if _has_finished(container):
            yield f"{name} {container.fate}."
        unseen = Counter((c.direction, c.peer, c.port) for c in container.unseen_connections)
        for (direction, peer, port), count in unseen.items():
            route = f"from {peer} to port {port}" if direction == "inbound" else f"to {peer}:{port}"
            yield f"{name} has {counted(count, 'unseen connection')} {route}."
    queues = sorted(service.queues, key=lambda queue: queue.consumed - queue.published)
    for queue in queues[:_QUEUES_SHOWN]:
        yield f"queue {queue.name}: {queue.published:,} published, {queue.consumed:,} consumed."


def _has_finished(container: ContainerStatus) -> bool:
    return bool(container.fate) and container.exit_code == 0 and not container.restarts


def _exit_note(container: ContainerStatus) -> str | None:
    fate = container.fate
    if not (restarts := container.restarts):
        return fate
    if not fate and container.last_exit_code is not None:
        fate = f"exited with status {container.last_exit_code}"
    return f"{fate or 'exited'}, and has been restarted {_times(restarts)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
