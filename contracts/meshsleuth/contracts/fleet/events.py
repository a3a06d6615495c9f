"""What has happened to a stack's containers: deploys, restarts, scaling, exits and memory kills.

A ranking sets these beside the start of a finding. A stored format.
"""

from typing import Final, Literal

import msgspec

MAX_EVENTS: Final = 2000

type EventKind = Literal["seen", "deployed", "restarted", "scaled", "exited", "memory_kill"]
"""`seen` is no change. It gives the image of a container that ran before the attacher did."""


class Event(msgspec.Struct, frozen=True):
    at_s: float
    """On Redis's clock."""
    kind: EventKind
    service: str
    instance: str
    text: str
    """What follows the service's or the instance's name in a sentence, such as `was re-created`."""
    image: str | None = None
    """The image that the instance runs from now on: its name, and the start of its id."""
