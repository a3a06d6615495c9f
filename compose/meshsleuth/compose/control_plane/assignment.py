"""What `attach` asks of the attacher, as a file in their shared volume.

The attacher watches that file, so a change of flags or of the configuration restarts nothing.
"""

from typing import Final

import msgspec

from meshsleuth.compose.project import RUN_FOLDER

ASSIGNMENT_FILE: Final = f"{RUN_FOLDER}/assignment.json"


class Assignment(msgspec.Struct):
    revision: str
    """New with each `attach`, which waits until the attacher has confirmed it."""
    only: list[str] = []
    skip: list[str] = []
    """In lower case."""
    config: str | None = None
    """A path in the shared volume. It changes whenever the configuration's content does."""


class Confirmation(msgspec.Struct):
    """A line of JSON on the attacher's standard output. Its log goes to standard error.

    It says that the launcher answers, and that each running container has a sidecar with the
    assigned configuration, or a reason for none.
    """

    revision: str
