"""Pause a container as it starts, so that the connections it opens at boot meet its sidecar.

Nothing is paused unless a warden stands by to unpause it.
"""

import fcntl
import os
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, NotFound

from meshsleuth.compose import project as names
from meshsleuth.compose.inventory import Inspection
from meshsleuth.compose.project import Project
from meshsleuth.compose.warden import LEASE, LEDGER, LIFE_SIGN

_LEASE_S = 4.0
_MARGIN_S = 1.0


class Pauses:
    def __init__(self, api: APIClient, project: Project, image: str, socket: str) -> None:
        self._api = api
        self._project = project
        self._image = image
        self._socket = socket
        self._lock = threading.Lock()
        self._warden_until = 0.0
        LEDGER.mkdir(exist_ok=True)
        self.resume_all()
        # The kernel lets go of this lock when we die, which is how the warden knows.
        self._life_sign = LIFE_SIGN.open("w")
        fcntl.flock(self._life_sign, fcntl.LOCK_EX)

    def keep_warden(self) -> None:
        """See that a warden runs for the next few seconds."""
        with self._lock:
            now = time.time()
            LEASE.touch()
            os.utime(LEASE, (now, now + _LEASE_S))
            if now > self._warden_until - _MARGIN_S:
                self._start_warden()
            self._warden_until = now + _LEASE_S

    def pause(self, info: Inspection) -> bool:
        if info["State"]["Paused"] or not _may_pause(info):
            return False
        # Entered first, so that the warden cannot leave between our look and the pause.
        (LEDGER / info["Id"]).touch()
        try:
            self.keep_warden()
            self._api.pause(info["Id"])
        except APIError:
            (LEDGER / info["Id"]).unlink(missing_ok=True)
            return False
        return True

    def resume(self, container: str) -> None:
        with suppress(APIError):  # It may have been stopped, removed or unpaused since.
            self._api.unpause(container)
        with suppress(NotFound):
            if self._api.inspect_container(container)["State"]["Paused"]:
                return  # The entry stays, and the warden tries again.
        (LEDGER / container).unlink(missing_ok=True)

    def resume_all(self) -> None:
        for entry in list(LEDGER.iterdir()):
            self.resume(entry.name)

    def _start_warden(self) -> None:
        binds = [f"{self._project.own_name('run')}:{names.RUN_FOLDER}"]
        binds.append(f"{self._socket}:{names.DOCKER_SOCKET}")
        host = self._api.create_host_config(
            **names.CONFINED, network_mode="none", binds=binds, auto_remove=True
        )
        warden = self._api.create_container(
            self._image,
            ["python3", "-m", "meshsleuth.compose.warden"],
            name=self._project.own_name(f"attacher-warden-{secrets.token_hex(2)}"),
            user=names.ROOT_USER,
            labels=self._project.labels("warden"),
            # Saves setting up a network namespace's interfaces, which it never uses.
            network_disabled=True,
            host_config=host,
        )
        self._api.start(warden["Id"])


def _may_pause(info: Inspection) -> bool:
    """Docker marks a paused container unhealthy, which fails a Compose that waits for its health.

    So one with a health check is paused only while our own command vouches that nobody waits.
    A name with a minus before it is never paused.
    """
    test = (info["Config"].get("Healthcheck") or {}).get("Test") or ["NONE"]
    file = Path(names.PAUSABLE_FILE)
    vouched = file.read_text().split() if file.exists() else []
    service = info["Config"]["Labels"][names.COMPOSE_SERVICE]
    return f"-{service}" not in vouched and (test[0] == "NONE" or service in vouched)
