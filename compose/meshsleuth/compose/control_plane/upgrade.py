"""Take over a stack from the version in which each sidecar was a container.

That version paused a starting container until its sidecar ran, and had a warden to unpause it. Its
Redis volume has today's name and format, so the recorded data needs nothing.
"""

from contextlib import suppress
from pathlib import Path

from docker import APIClient
from docker.errors import APIError

from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.containers import ControlPlane, remove_containers
from meshsleuth.platforms.config_copy import config_in
from meshsleuth.platforms.flags import Flags
from meshsleuth.platforms.paths import RUN_FOLDER

_PAUSED_FOLDER = f"{RUN_FOLDER}/paused"
"""It has a file for each container that we paused, as opposed to the user."""
_CONFIG_PREFIX = f"--config={RUN_FOLDER}/config"


def has_sidecar_containers(plane: ControlPlane) -> bool:
    return any(names.IMAGE not in container["Labels"] for container in plane.containers())


def flags_of_containers(api: APIClient, plane: ControlPlane, folder: Path) -> Flags:
    """That version kept its flags only in the attacher's command."""
    words: list[str] = []
    for attacher in plane.containers("attacher"):
        words = api.inspect_container(attacher["Id"])["Config"]["Cmd"]

    def values(prefix: str) -> tuple[str, ...]:
        return tuple(word.removeprefix(prefix) for word in words if word.startswith(prefix))

    configs = (Path(path) for path in values(_CONFIG_PREFIX))
    chosen = (str(path) for path in configs if path.is_file() and path != config_in(folder))
    return Flags(
        only=values("--only="),
        config=next(chosen, None),
        expose=bool(plane.containers("intake")),
        workers=1 + len(plane.containers("worker")),
    )


def remove_sidecar_containers(api: APIClient, plane: ControlPlane) -> None:
    # The attacher first, or it would replace them.
    remove_containers(api, plane.containers("attacher"))
    for container in plane.read_files(_PAUSED_FOLDER):
        with suppress(APIError):  # It may have been stopped, removed or unpaused since.
            api.unpause(container)
    remove_containers(api, plane.containers("sidecar"))
    for warden in plane.containers("warden"):
        with suppress(APIError):  # It also removes itself.
            api.remove_container(warden["Id"], force=True)
        with suppress(APIError):
            api.wait(warden["Id"], condition="removed")
