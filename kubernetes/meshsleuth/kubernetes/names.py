"""The names and labels of what we add to a cluster."""

import re
from typing import Final

from meshsleuth.common.errors import UserError

OWN_PREFIX: Final = "meshsleuth-"
MAX_NAME: Final = 63
WATCHES: Final = "meshsleuth.namespace"
"""The label that names the watched namespace, on each object of ours."""
ROLE: Final = "meshsleuth.role"
FINGERPRINT: Final = "meshsleuth.fingerprint"
"""An annotation of our pods. It changes with their image and their Secret, and so replaces them."""

SECRET: Final = "meshsleuth"
TOKEN_KEY: Final = "MESHSLEUTH_TOKEN"
REDIS_KEY: Final = "MESHSLEUTH_REDIS"
PASSWORD_KEY: Final = "REDIS_PASSWORD"
PULL_SECRET: Final = "pull-secret"
CLAIM: Final = "redis"

CONFIG_MAP: Final = "assignment"
ASSIGNMENT_KEY: Final = "assignment.json"
FILES_KEY: Final = "files.json"
"""The configuration's files: from each path to its content, in Base64."""
FLAGS_KEY: Final = "flags.json"

POD_PART: Final = "pod/"
SERVICE_PART: Final = "service/"
"""These two begin the names of the directory's parts."""


def check_namespace(watched: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", watched):
        raise UserError(
            f"--namespace: {watched[:80]!r} is no namespace's name, which has up to {MAX_NAME} "
            "lower-case letters, digits and '-'. `kubectl get namespaces` lists them."
        )


def own_namespace(watched: str) -> str:
    return f"{OWN_PREFIX}{watched}"[:MAX_NAME].rstrip("-")
