"""Bring a project's running parts in line with the wanted ones, touching none that already is.

There are two steps, because a stack that starts needs only the first: a container's first
connections are seen once the launcher, the attacher and Redis run.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from docker import APIClient
from docker.errors import APIError, NotFound

from meshsleuth.common.wording import listed
from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.api_port import ApiPorts, is_port_refusal
from meshsleuth.compose.control_plane.container_specs import Part, Parts, api_url
from meshsleuth.compose.control_plane.containers import ControlPlane
from meshsleuth.platforms.flags import Flags
from meshsleuth.platforms.interrupts import deferred_interrupts

_FINGERPRINT = "meshsleuth.fingerprint"


class Rollout:
    def __init__(
        self, api: APIClient, plane: ControlPlane, parts: Parts, flags: Flags, ports: ApiPorts
    ) -> None:
        self._api = api
        self._plane = plane
        self._project = plane.project
        self._parts = parts
        self._ports = ports
        self._port = ports.best()
        self._expose = flags.expose
        # The launcher first, since it takes longest to load.
        self._core = [parts.launcher(), parts.attacher(), parts.redis()]
        self._diagnoser = parts.diagnoser(self._port)
        self._extras = [parts.worker(number) for number in range(2, flags.workers + 1)]
        self._extras += [parts.intake()] if flags.expose else []
        self._missing: list[Part] = []
        self._reservation = ExitStack()

    def keeping_port(self) -> ExitStack:
        """Enter this before the old diagnoser is removed, or another project may take its port."""
        url, image_id = api_url(self._port), self._parts.image_id
        for old in self._plane.containers("diagnoser"):
            identity = old["State"], old["Labels"].get(_FINGERPRINT), old["Labels"].get(names.IMAGE)
            if identity != ("running", self._diagnoser.fingerprint, image_id):
                self._reservation.enter_context(self._plane.reserving(url, image_id))
        return self._reservation

    def start_core(self, report: Callable[[str], None]) -> None:
        """Remove whatever is stopped or not wanted. Start the launcher, the attacher and Redis."""
        wanted = {part.fingerprint: part for part in (*self._core, self._diagnoser, *self._extras)}
        stale = []
        for container in self._plane.containers():
            if container["State"] == "running" and container["Labels"][_FINGERPRINT] in wanted:
                del wanted[container["Labels"][_FINGERPRINT]]
            else:
                stale.append(container)
        self._plane.remove_in_order(stale)
        self._missing = list(wanted.values())
        if self._missing:
            starting = [part.name for part in self._missing]
            report(f"Starting our {listed(starting, most=len(starting))}.")
        with deferred_interrupts():
            for volume in ("run", "data"):
                labels = self._project.labels(volume)
                self._api.create_volume(self._project.own_name(volume), labels=labels)
            self._start(self._core)

    def start_diagnosers(self) -> str:
        """Start all the rest, and return the API's URL."""
        self._ensure_network("api")
        if self._diagnoser in self._missing:
            self._port = self._start_on_a_free_port()
        self._reservation.close()
        if self._expose:
            self._ensure_network("intake")
        else:
            self._plane.remove_network("intake")
        self._start(self._extras)
        return api_url(self._port)

    def _start(self, parts: Sequence[Part]) -> None:
        with ThreadPoolExecutor(32) as pool:
            # Created in turn, because the first container fills a new volume from the image.
            created = (self._create(part) for part in parts if part in self._missing)
            list(pool.map(self._api.start, created))

    def _create(self, part: Part) -> str:
        identity = {_FINGERPRINT: part.fingerprint, names.IMAGE: self._parts.image_id}
        labels = self._project.labels(part.role) | part.labels | identity
        restart = {"Name": "unless-stopped"}
        return self._parts.create(self._api, part, labels, restart_policy=restart)

    def _start_on_a_free_port(self) -> int:
        """The engine has the last word on a port: it may run on another machine than we do."""
        for port in self._ports:
            container = self._create(self._parts.diagnoser(port))
            try:
                self._api.start(container)
            except APIError as error:
                if not is_port_refusal(error):
                    raise
                self._api.remove_container(container, force=True)
            else:
                return port
        raise self._ports.refusal()

    def _ensure_network(self, part: str) -> None:
        name = self._project.own_name(part)
        try:
            self._api.inspect_network(name)
        except NotFound:
            labels = self._project.labels(part)
            self._api.create_network(name, internal=part == "intake", labels=labels)
