"""What a collector is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from meshsleuth.common.yaml_models import Section
from meshsleuth.injectors.base import Stack
from meshsleuth.injectors.registry import Registry


@dataclass(frozen=True)
class Collection:
    stack: Stack
    start: datetime
    """Of the golden workload."""
    fault_start: datetime
    end: datetime


@dataclass(frozen=True)
class Collected:
    """One file. The runner hides the plan's secrets in it, and writes it."""

    name: str
    text: str
    items: int


class Collector(ABC):
    Settings: ClassVar[type[Section]] = Section

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def collect(self, collection: Collection) -> Iterator[Collected]: ...


COLLECTORS = Registry[Collector](
    "collector",
    Collector,
    {
        "meshsleuth": "meshsleuth.campaigns.collectors.diagnoser_data:DiagnoserData",
        "jaeger": "meshsleuth.campaigns.collectors.jaeger:Jaeger",
        "prometheus": "meshsleuth.campaigns.collectors.prometheus:Prometheus",
        "logs": "meshsleuth.campaigns.collectors.logs:ContainerLogs",
    },
)
