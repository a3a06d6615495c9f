"""The names and labels of what we add to a compose project.

Nothing of ours carries Compose's labels, so Compose never takes it for an orphan.
"""

import subprocess
from dataclasses import dataclass
from typing import Final

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import DEFAULT_PORT
from meshsleuth.contracts.fleet.directory import OWN_GROUP
from meshsleuth.platforms.location import NotAttachedError
from meshsleuth.platforms.paths import RUN_FOLDER

COMPOSE_PROJECT: Final = "com.docker.compose.project"
COMPOSE_SERVICE: Final = "com.docker.compose.service"
COMPOSE_CONFIG_HASH: Final = "com.docker.compose.config-hash"
"""Only a service's real containers have it. An image that Compose built passes on the other two."""
PROJECT: Final = "meshsleuth.project"
ROLE: Final = "meshsleuth.role"
URL: Final = "meshsleuth.url"
IMAGE: Final = "meshsleuth.image"
"""The id of the image, which tells one version of ours from another."""

API_PORTS: Final = range(DEFAULT_PORT, DEFAULT_PORT + 100)
"""Each watched project takes the first of these that is free."""

REDIS_SOCKET: Final = f"{RUN_FOLDER}/redis.sock"
REDIS_URL: Final = f"unix://{REDIS_SOCKET}"
DOCKER_SOCKET: Final = "/var/run/docker.sock"
ROOT_USER: Final = f"0:{OWN_GROUP}"
PLAIN_USER: Final = f"{OWN_GROUP}:{OWN_GROUP}"


@dataclass(frozen=True)
class Project:
    name: str

    def own_name(self, part: str) -> str:
        return f"meshsleuth-{self.name}-{part}"

    def labels(self, role: str) -> dict[str, str]:
        return {PROJECT: self.name, ROLE: role}

    def diagnoser_url(self) -> str:
        """Ask the `docker` command, which starts sooner than the SDK."""
        filters = [
            f"--filter=label={name}={value}" for name, value in self.labels("diagnoser").items()
        ]
        command = ["docker", "ps", "--all", *filters, f'--format={{{{.Label "{URL}"}}}}']
        try:
            found = subprocess.run(command, capture_output=True, text=True, check=False)
        except OSError:
            raise UserError(
                "--project needs the `docker` command. Install it, or use --url."
            ) from None
        if found.returncode:
            raise UserError(f"--project: Docker says: {found.stderr.strip()}")
        if not found.stdout.strip():
            raise NotAttachedError(
                f"--project: meshsleuth is not attached to {self.name!r}. "
                f"Run `meshsleuth attach --project {self.name}`."
            )
        return found.stdout.split()[0]
