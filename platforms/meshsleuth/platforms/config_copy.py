"""Copy `meshsleuth.yaml` and the files that it names, since the engine may not see our disk.

Each copy has a folder that is named by its content's hash. So a sidecar never reads half of one
configuration and half of the next, and a new path tells it that there is something to load.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Self

from meshsleuth.platforms.findings import Verdict
from meshsleuth.platforms.paths import RUN_FOLDER

_USUAL_NAMES = ("meshsleuth.yaml", "meshsleuth.yml")


@dataclass(frozen=True)
class ConfigCopy:
    path: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By their paths in the shared volume."""
    skipped: Collection[str] = ()

    @classmethod
    def of(
        cls, config: Path | None, services: Collection[str], report: Callable[[str], None]
    ) -> Self:
        if not config:
            return cls()
        # Imported here, so that a stack with no configuration does not wait for pydantic.
        from meshsleuth.contracts.config import Sources, load_config

        config = config.absolute()
        sources = Sources(config.parent, [config], portable=True)
        loaded = load_config(config, sources)
        known = {service.lower() for service in services}
        for name in sorted(loaded.service_names):
            # A name with a dot may be an outside host.
            if name.lower() not in known and "." not in name:
                report(f"Note: {config.name} names {name!r}, which is no service here.")
        contents = {_below_root(file): file.read_bytes() for file in sources.files}
        digest = hashlib.sha256(repr(sorted(contents.items())).encode()).hexdigest()[:16]
        folder = f"{RUN_FOLDER}/config/{digest}"
        return cls(
            f"{folder}/{_below_root(config)}",
            {f"{folder}/{name}": content for name, content in contents.items()},
            [name for name, entry in loaded.services.items() if entry.skip],
        )


def judge_config(file: Path, services: Collection[str]) -> Verdict:
    """Read it as `attach` does. With no `services`, any name in it may be right."""
    notes: list[str] = []
    ConfigCopy.of(file, services, notes.append)
    if notes and services:
        return "warning", " ".join(note.removeprefix("Note: ") for note in notes)
    return "ok", f"{file} is valid."


def config_in(folder: Path) -> Path | None:
    return next((folder / name for name in _USUAL_NAMES if (folder / name).is_file()), None)


def _below_root(file: Path) -> str:
    """The whole path is kept, so that `../openapi.yaml` is still found."""
    return "/".join(PurePath(os.path.normpath(file)).parts[1:])
