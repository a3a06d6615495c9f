"""Read the application's own metrics from its Prometheus endpoint."""

import logging

from prometheus_client.parser import text_string_to_metric_families

from meshsleuth.common.http_client import fetch
from meshsleuth.contracts.metrics.names import OwnMetrics

logger = logging.getLogger(__name__)

MAX_BYTES = 4 * 2**20
_TIMEOUT_S = 2


class Scraper:
    def __init__(self, url: str) -> None:
        self._url = url
        self._failing = False

    def read(self) -> OwnMetrics | None:
        try:
            status, _, content = fetch(self._url, timeout_s=_TIMEOUT_S, max_bytes=MAX_BYTES + 1)
            if status >= 400:
                raise ValueError(f"it answers {status}")
            if len(content) > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
            metrics = metrics_in(content.decode(errors="replace"))
        except (OSError, ValueError, IndexError, OverflowError) as error:
            if not self._failing:
                logger.warning("No metrics from %s: %s. Check 'metrics'.", self._url, error)
            self._failing = True
            return None
        self._failing = False
        return metrics


def metrics_in(text: str) -> OwnMetrics:
    metrics = OwnMetrics()
    written = {line.partition("{")[0].partition(" ")[0] for line in text.splitlines()}
    for family in text_string_to_metric_families(text):
        is_total = family.type in ("counter", "histogram", "summary")
        for sample in family.samples:
            # The parser adds `_total` to a counter that lacks it.
            name = sample.name if sample.name in written else family.name
            if not ({"le", "quantile"} & sample.labels.keys() or name.endswith("_created")):
                metrics.add(name, sample.value, is_total=is_total)
    return metrics
