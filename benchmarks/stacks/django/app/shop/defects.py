"""Bugs that are off until `/tmp/defect-NAME` exists in the container, so they need no restart."""

from pathlib import Path


def has_defect(name: str) -> bool:
    return Path(f"/tmp/defect-{name}").exists()
