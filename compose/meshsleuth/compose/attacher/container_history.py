"""Turn Docker's events into ours: deploys, restarts, scaling, exits and memory kills. No I/O.

Docker has no event for a deploy or for scaling. Compose does those in steps:

    re-create, Compose 2   create (under a temporary name), kill, die, destroy, rename, start
    re-create, Compose 1   kill, die, rename (the old one), create, start, destroy
    restart                kill, die, start
    scale down             kill, die, destroy, while other replicas run on

So a stop is held back for a moment, until it is clear what it was a part of.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from meshsleuth.common.wording import counted
from meshsleuth.compose.attacher import inventory
from meshsleuth.compose.attacher.inventory import Inspection
from meshsleuth.contracts.fleet.events import Event, EventKind, memory_kill_text

SETTLE_S = 1.5
"""A judgement: Compose takes its next step within this time."""
_STOP_TIMEOUT_S = 120.0
"""A signal that is older than this did not cause the exit."""
_SAME_KILL_S = 1.0
"""Docker may report one kill many times, so memory kills tell when, and not how many."""
_STOP_SIGNALS = {"2", "3", "9", "15", "28"}
"""nginx and php-fpm stop on SIGQUIT, and Apache on SIGWINCH. Others ask for a reload."""


@dataclass
class _Instance:
    """A replica's place, which its containers take one after another."""

    name: str
    service: str
    id: str
    image: str
    started_at: str
    first_start_s: float
    is_running: bool
    always_restarts: bool
    signalled_s: float = 0.0
    out_of_memory_s: float = 0.0
    has_finished: bool = False
    """It is a job, and its last run went well."""
    is_removed: bool = False
    successor: str | None = None

    def event(self, at_s: float, kind: EventKind, text: str) -> Event:
        image = self.image if kind in ("seen", "deployed") else None
        return Event(at_s, kind, self.service, self.name, text, image)


@dataclass
class _Scaling:
    first_replica: _Instance
    """The first that came or went."""
    replicas_before: int
    first_step_s: float
    last_step_s: float


class ContainerHistory:
    def __init__(self) -> None:
        self._instances: dict[str, _Instance] = {}
        self._ready: list[Event] = []
        self._stops: dict[str, Event] = {}
        """By instance."""
        self._scalings: dict[str, _Scaling] = {}
        """By service."""

    def found(self, infos: Iterable[Inspection], now_s: float) -> None:
        """Take the containers that were there before us."""
        for info in sorted(infos, key=lambda info: info["State"]["Running"]):
            if info["State"]["Status"] != "created":
                new = _instance_of(info)
                new.has_finished = not (new.is_running or info["State"]["ExitCode"])
                self._instances[new.name] = new
        self._ready += (one.event(now_s, "seen", "was seen") for one in self._instances.values())

    def created(self, container: str, name: str) -> None:
        if (old := self._instances.get(name)) and old.id != container:
            old.successor = container
            self._stops.pop(name, None)

    def started(self, info: Inspection, at_s: float) -> None:
        new = _instance_of(info)
        new.is_running = True
        if not (old := self._instances.get(new.name)):
            self._ready.append(new.event(at_s, "seen", "was seen"))
            # At a stack's first start, all replicas are created before any of them runs.
            created_s = _seconds(info["Created"])
            if any(one.first_start_s < created_s for one in self._replicas(new.service)):
                self._note_scaling(new, at_s)
        elif old.id != new.id:
            image = f" with the new image {new.image}" if new.image != old.image else ""
            self._ready.append(new.event(at_s, "deployed", f"was re-created{image}"))
        elif old.is_running and old.started_at == new.started_at:
            return  # It was found running.
        elif not old.has_finished:
            self._ready.append(new.event(at_s, "restarted", "was restarted"))
        new.first_start_s = old.first_start_s if old else new.first_start_s
        self._stops.pop(new.name, None)
        self._instances[new.name] = new

    def signalled(self, container: str, signal: str, at_s: float) -> None:
        if (instance := self._of(container)) and signal in _STOP_SIGNALS:
            instance.signalled_s = at_s

    def died(self, container: str, status: int, at_s: float, *, has_listened: bool) -> None:
        if not (instance := self._of(container)):
            return
        instance.is_running, text = False, f"exited with status {status}"
        if at_s - instance.signalled_s < _STOP_TIMEOUT_S:
            if not instance.successor:
                stop = instance.event(at_s, "exited", f"was stopped, and {text}")
                self._stops[instance.name] = stop
        elif status or has_listened or instance.always_restarts:
            self._ready.append(instance.event(at_s, "exited", text))
        else:
            instance.has_finished = True

    def ran_out_of_memory(self, container: str, limit_bytes: int, at_s: float) -> None:
        instance = self._of(container)
        if instance and at_s - instance.out_of_memory_s >= _SAME_KILL_S:
            instance.out_of_memory_s = at_s
            self._ready.append(instance.event(at_s, "memory_kill", memory_kill_text(limit_bytes)))

    def removed(self, container: str, at_s: float) -> None:
        if not (instance := self._of(container)) or instance.successor:
            return
        others = (one for one in self._replicas(instance.service) if one is not instance)
        if any(one.is_running and at_s - one.signalled_s > _STOP_TIMEOUT_S for one in others):
            self._note_scaling(instance, at_s)
            self._stops.pop(instance.name, None)
            del self._instances[instance.name]
        else:
            # Its place is remembered, so that `down` and `up` count as a deploy.
            instance.is_removed = True

    def take(self, now_s: float) -> list[Event]:
        for name, stop in list(self._stops.items()):
            if now_s - stop.at_s >= SETTLE_S:
                self._ready.append(self._stops.pop(name))
        for service, scaling in list(self._scalings.items()):
            if now_s - scaling.last_step_s >= SETTLE_S:
                del self._scalings[service]
                before, after = scaling.replicas_before, len(self._replicas(service))
                if before != after:
                    text = f"was scaled from {before} to {counted(after, 'replica')}"
                    event = scaling.first_replica.event(scaling.first_step_s, "scaled", text)
                    self._ready.append(event)
        events, self._ready = self._ready, []
        return events

    def _note_scaling(self, instance: _Instance, at_s: float) -> None:
        first = _Scaling(instance, len(self._replicas(instance.service)), at_s, at_s)
        self._scalings.setdefault(instance.service, first).last_step_s = at_s

    def _replicas(self, service: str) -> list[_Instance]:
        return [i for i in self._instances.values() if i.service == service and not i.is_removed]

    def _of(self, container: str) -> _Instance | None:
        return next((one for one in self._instances.values() if one.id == container), None)


def _instance_of(info: Inspection) -> _Instance:
    state, policy = info["State"], info["HostConfig"].get("RestartPolicy") or {}
    return _Instance(
        inventory.name_of(info["Name"]),
        inventory.service_of(info),
        info["Id"],
        f"{info['Config']['Image']} ({info['Image'].removeprefix('sha256:')[:12]})",
        state["StartedAt"],
        _seconds(state["StartedAt"]),
        state["Running"],
        policy.get("Name") in ("always", "unless-stopped"),
    )


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
