"""What a reader of /proc tells a sidecar about its service, once a second.

Counters travel as totals, and the sidecar makes the rates. So either side can restart at any time.
"""

from typing import Final

import msgspec

MAX_JVMS: Final = 32
"""Of one service. This bounds the size of a message."""
MAX_DESCRIPTORS: Final = 2 * MAX_JVMS


class JvmMeasurements(msgspec.Struct):
    id: str
    """The same from every reader, and never that of an earlier process."""
    levels: dict[str, float]
    totals: dict[str, float]
    channel: int | None = None
    """Where its agent's two files, requests and replies, start in the accompanying descriptors."""


class CpuLimit(msgspec.Struct):
    cores: float | None
    """None if there is no limit."""
    periods: int = 0
    throttled_periods: int = 0


class Measurements(msgspec.Struct):
    """What could not be read is left out."""

    at_s: float
    """On the machine's monotonic clock."""
    levels: dict[str, float] = {}
    """By the metric's name, such as `rss_bytes`."""
    cpu_s: dict[str, float] = {}
    """By its source, the best first. A rate across two sources would be wrong."""
    jvms: list[JvmMeasurements] = []
    cpu_limit: CpuLimit | None = None
