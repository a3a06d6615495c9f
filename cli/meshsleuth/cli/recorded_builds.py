"""Find a build by the name that a user gave: a run file, or a label in the diagnoser."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from meshsleuth.platforms.location import Location

if TYPE_CHECKING:
    from meshsleuth.contracts.run_files import RunFile


def read_build(name: str, where: Location) -> RunFile:
    from meshsleuth.contracts.run_files import RunFile, read_run_file

    # `Path.is_file` raises for a label that is too long to be a file's name.
    if os.path.isfile(name) or name.lower().endswith(".json"):  # noqa: PTH113
        return read_run_file(Path(name))
    return where.connect().get(f"/api/v1/runs/{quote(name, safe='')}", RunFile)
