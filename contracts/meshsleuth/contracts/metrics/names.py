"""The names of metrics, and the room that an application's own get."""

from collections import defaultdict
from typing import Final

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.records import Sample

TRAFFIC: Final = (
    "requests_per_s",
    "error_share",
    "latency_p50_ms",
    "latency_p95_ms",
    "latency_p99_ms",
)
RESOURCES: Final = ("cpu_cores", "rss_bytes", "memory_bytes", "threads", "open_files", "disk_bytes")
STANDARD: Final = (*TRAFFIC, *RESOURCES)
SAMPLES_ARRIVE_S: Final = 2.0
"""By then, a second's samples can be queried."""
RATE_SUFFIX: Final = "_per_s"
MAX_OWN: Final = 100
MAX_NAME_LENGTH: Final = 200
_RUNTIMES = ("go_", "jvm", "nodejs_", "process", "python_", "system", "tomcat_")


class OwnMetrics:
    """One reading of an application's metrics. The series of one name are added up."""

    def __init__(self) -> None:
        self.levels: dict[str, float] = defaultdict(float)
        self.totals: dict[str, float] = defaultdict(float)

    def add(self, name: str, value: float, *, is_total: bool = False) -> None:
        # The comparison also leaves out NaN, and a whole number too long for a float.
        if abs(value) < 1e99 and 0 < len(name) <= MAX_NAME_LENGTH:
            name = f"app_{name}" if name in STANDARD else redact(name)
            (self.totals if is_total else self.levels)[name] += value

    def as_sample(self, service: str, source: str, at_s: float) -> Sample:
        # Those that a client library adds by itself are the first to go.
        names = sorted({*self.levels, *self.totals}, key=lambda n: (n.startswith(_RUNTIMES), n))
        levels, totals = (
            {name: values[name] for name in names[:MAX_OWN] if name in values}
            for values in (self.levels, self.totals)
        )
        return Sample(service, source, at_s, 0.0, 0, 0, {}, levels, totals)
