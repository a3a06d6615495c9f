"""Durations as people type them. A bare number is refused, because its unit is a guess."""

import re

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|s|m|h|d) ?", re.ASCII)


def parse_duration(text: object) -> float:
    """Return the seconds in `500ms`, `60s` or `1m30s`, or raise ValueError."""
    spelled = str(text).strip().lower()
    if not spelled or _PART.sub("", spelled):
        raise ValueError(
            f"{str(text)[:40]!r} is not a duration. "
            "Write a number with a unit (ms, s, m, h or d), such as 500ms, 60s or 5m"
        )
    return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelled))
