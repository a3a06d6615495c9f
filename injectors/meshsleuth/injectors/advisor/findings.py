"""What the readers find, and where."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

type Indicator = Literal[
    "commands",
    "modules",
    "roles",
    "packages",
    "images",
    "facts",
    "kinds",
    "labels",
    "resources",
    "formats",
]


class Place(NamedTuple):
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Text(str):
    """A string that remembers where it was written."""

    place: Place

    def __new__(cls, value: str, place: Place) -> Self:
        text = super().__new__(cls, value)
        text.place = place
        return text


class Service(NamedTuple):
    name: str
    image: str = ""
    published_port: int | None = None


class KubernetesService(NamedTuple):
    name: str
    namespace: str


class Instances(NamedTuple):
    """EC2 instances that are created together."""

    tags: dict[str, str]
    region: str | None


class UnreadableError(Exception):
    """One file is of no use. The message names the cause and the fix."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


@dataclass
class Findings:
    root: Path
    clues: dict[tuple[Indicator, str], set[Place]] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    skipped: dict[tuple[Place, str], None] = field(default_factory=dict)
    host_patterns: set[str] = field(default_factory=set)
    services: list[Service] = field(default_factory=list)
    """Those of compose files."""
    workloads: list[Service] = field(default_factory=list)
    """Those of Kubernetes manifests, each with the image of its first container."""
    kubernetes_services: list[KubernetesService] = field(default_factory=list)
    instances: list[Instances] = field(default_factory=list)
    provider_region: str | None = None
    locustfile: Path | None = None

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def add(self, indicator: Indicator, value: str, place: Place) -> None:
        self.clues.setdefault((indicator, value), set()).add(place)

    def add_image(self, reference: str, place: Place) -> None:
        name = image_name(reference)
        # A variable for the registry or the tag does not hide what the image is.
        if "$" in name.rpartition("/")[2]:
            reason = f"the image {reference[:80]} depends on a variable whose value is not known."
            self.skip(place, f"{reason} Name a copy of the file in which it is filled in.")
        self.add("images", name.lower(), place)

    def skip(self, place: Place, reason: str) -> None:
        self.skipped[place, reason] = None

    def skip_file(self, path: Path, error: UnreadableError) -> None:
        self.skip(Place(self.name_of(path), error.line), str(error))


def image_name(reference: str) -> str:
    """Drop the tag and the digest. A colon before the last slash is a registry's port."""
    registry, slash, name = reference.strip().partition("@")[0].rpartition("/")
    return registry + slash + name.partition(":")[0]


def literal_tags(tags: Mapping[Text, object]) -> dict[str, str]:
    """Keep those that need no template to be filled in."""
    return {
        str(key): str(value)
        for key, value in tags.items()
        if isinstance(value, str) and value and "{" not in key + value
    }
