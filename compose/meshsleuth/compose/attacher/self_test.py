"""Do the attacher's work once, step by step. `doctor` runs this with the attacher's settings.

The first argument is a container of the doctor's own, which gets a real sidecar. The others are
the user's, and are only looked at. A line of output is a warning, and exit status 2 a failure.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import NotFound

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.attacher.inventory import Inspection, disk_places
from meshsleuth.contracts.fleet.heartbeats import decode_heartbeats
from meshsleuth.contracts.launching.channel import Channel
from meshsleuth.contracts.launching.messages import Status, ToAttacher
from meshsleuth.contracts.redis import keys, store
from meshsleuth.platforms.attacher.launcher_client import LauncherAwayError, LauncherClient
from meshsleuth.platforms.engine.client import ENGINE_ERRORS
from meshsleuth.platforms.paths import LAUNCHER_SOCKET
from meshsleuth.sidecar.metrics.container_reader import ContainerReader

_STEP_TIMEOUT_S = 25
_POLL_S = 0.05
_SECURITY_MODULE = "See the host's audit log for a refusal by SELinux or AppArmor."


def _inspect(own: str, others: list[str]) -> list[Inspection]:
    where = "the socket that the attacher is given"
    try:
        api = docker.from_env().api
        found = [api.inspect_container(own)]
    except NotFound:
        raise UserError(
            f"Another engine answers at {where}. Run meshsleuth on the engine's own machine."
        ) from None
    except ENGINE_ERRORS as error:
        raise UserError(f"No engine answers at {where}: {error}. {_SECURITY_MODULE}") from None
    for name in others:
        with suppress(NotFound):
            found.append(api.inspect_container(name))
    return found


def _open_network(info: Inspection) -> None:
    try:
        os.close(os.open(f"/proc/{info['State']['Pid']}/ns/net", os.O_RDONLY))
    except PermissionError:
        raise UserError(
            f"The attacher may not open the network of {info['Name'][1:]}. {_SECURITY_MODULE}"
        ) from None


@asynccontextmanager
async def _step(what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_STEP_TIMEOUT_S):
            yield
    except TimeoutError:
        raise UserError(f"{what}: no answer in {_STEP_TIMEOUT_S} s.") from None
    except OSError as error:
        raise UserError(f"{what}: {error.strerror}. {_SECURITY_MODULE}") from None


async def _launch(info: Inspection) -> socket.socket:
    launcher = LauncherClient(Path(LAUNCHER_SOCKET), names.REDIS_URL)
    while True:
        with suppress(LauncherAwayError):
            return launcher.launch(info["Id"], info["State"]["Pid"], "doctor", None)
        await asyncio.sleep(_POLL_S)


async def _wait_for_start(channel: Channel[ToAttacher]) -> None:
    while received := await channel.receive():
        if isinstance(status := received[0], Status):
            if status.failed:
                problem = str(status.problem).removesuffix(" Try `meshsleuth doctor`.")
                raise UserError(f"A sidecar cannot start. {problem}")
            return
    raise UserError(f"A sidecar ends as it starts. {_SECURITY_MODULE}")


async def _wait_for_heartbeat() -> str | None:
    """Return why it leaves inbound traffic alone, if it does."""
    redis = store.connect(names.REDIS_URL)
    while True:
        with suppress(*store.STORE_ERRORS):
            stored: Any = await redis.hvals(keys.HEARTBEATS)
            for heartbeat in decode_heartbeats(stored):
                return heartbeat.inbound_left_alone
        await asyncio.sleep(_POLL_S)


async def _run(own: Inspection, others: list[Inspection]) -> None:
    try:
        _open_network(own)
    except FileNotFoundError:
        raise UserError(
            "The attacher cannot see other containers' processes. The engine's default runtime "
            "must share the host's process namespace, as runc does."
        ) from None
    for info in others:
        with suppress(FileNotFoundError):  # It has just ended.
            _open_network(info)
    async with _step("The attacher cannot reach the launcher's socket in their shared volume"):
        channel = Channel[ToAttacher](await _launch(own), ToAttacher, takes_descriptors=False)
    async with _step("A sidecar cannot start"):
        await _wait_for_start(channel)
    async with _step("A sidecar cannot reach Redis's socket in their shared volume"):
        if reason := await _wait_for_heartbeat():
            print(f"Inbound traffic is left alone: {reason}.")
    if not ContainerReader(own["Id"], own["State"]["Pid"], *disk_places(own)).read()[0].levels:
        print(f"A container's CPU and memory cannot be measured. {_SECURITY_MODULE}")


if __name__ == "__main__":
    try:
        first, *rest = _inspect(sys.argv[1], sys.argv[2:])
        asyncio.run(_run(first, rest))
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
