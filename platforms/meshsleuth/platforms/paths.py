"""Where our own containers keep their files."""

from typing import Final

RUN_FOLDER: Final = "/run/meshsleuth"
"""The launcher, its sidecars and the attacher share it."""
LAUNCHER_SOCKET: Final = f"{RUN_FOLDER}/control/launcher.sock"
"""In a folder that only root may enter, and so no sidecar."""
DATA_FOLDER: Final = "/var/lib/meshsleuth"
"""Redis's."""
