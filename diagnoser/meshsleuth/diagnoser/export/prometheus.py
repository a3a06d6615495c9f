"""The figures in Prometheus's text format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric

from meshsleuth.diagnoser.export.gauges import GAUGES, Gauge, Reading

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
_SUFFIXES = {"": "", "s": "_seconds", "1/s": "_per_second"}


def metric_name(gauge: Gauge) -> str:
    return f"meshsleuth_{gauge.name.replace('.', '_')}{_SUFFIXES[gauge.unit]}"


@dataclass
class _Collector:
    readings: Sequence[Reading]

    def collect(self) -> Iterator[Metric]:
        for gauge in GAUGES:
            family = GaugeMetricFamily(metric_name(gauge), gauge.description, labels=gauge.labels)
            for own, labels, value in self.readings:
                if own is gauge:
                    family.add_metric(labels, float(value))
            yield family
        yield from PROCESS_COLLECTOR.collect()


def exposition(readings: Sequence[Reading]) -> bytes:
    return generate_latest(_Collector(readings))
