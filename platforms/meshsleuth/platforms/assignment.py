"""What `attach` asks of the attachers, in a file or a ConfigMap.

They watch that, so a change of flags or of the configuration restarts nothing.
"""

import secrets
from typing import Final

import msgspec

from meshsleuth.platforms.config_copy import ConfigCopy
from meshsleuth.platforms.flags import Flags
from meshsleuth.platforms.paths import RUN_FOLDER

ASSIGNMENT_FILE: Final = f"{RUN_FOLDER}/assignment.json"


class Assignment(msgspec.Struct):
    revision: str
    """New with each `attach`, which waits until the attacher has confirmed it."""
    only: list[str] = []
    skip: list[str] = []
    """In lower case."""
    config: str | None = None
    """A path in the shared volume. It changes whenever the configuration's content does."""

    def exclusion(self, service: str) -> str | None:
        """Say why the user wants no sidecar in this service, if so."""
        if service.lower() in self.skip:
            return "--skip or meshsleuth.yaml leaves it out"
        if self.only and service not in self.only:
            return "--only leaves it out"
        return None


def assignment_for(flags: Flags, config: ConfigCopy) -> Assignment:
    skipped = sorted({service.lower() for service in (*flags.skip, *config.skipped)})
    return Assignment(secrets.token_hex(8), list(flags.only), skipped, config.path)


class Confirmation(msgspec.Struct):
    """A line of JSON on the attacher's standard output. Its log goes to standard error.

    It says that the launcher answers, and that each running container has a sidecar with the
    assigned configuration, or a reason for none.
    """

    revision: str
