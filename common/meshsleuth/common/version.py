"""The version, here because the image holds the source and no package metadata."""

import re

VERSION = "0.1.0"


def version_numbers(version: str) -> tuple[int, ...]:
    """Return the major and minor number of another program's version."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
