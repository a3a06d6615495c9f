"""Find the trace id that a logger has put on a line."""

import re

_TRACE_ID = re.compile(
    r"trace[_. -]?(?:id|parent)\W{1,4}(?:00-)?([0-9a-f]{32}|[0-9a-f]{16})(?![0-9a-f])"
    r"|(?<![0-9a-f])([0-9a-f]{32})[-,][0-9a-f]{16}(?![0-9a-f])",  # As Spring Boot writes it.
    re.IGNORECASE,
)


def trace_id_in(line: str) -> str | None:
    found = _TRACE_ID.search(line)
    digits = (found[1] or found[2]).lower() if found else ""
    return digits.zfill(32) if digits.strip("0") else None
