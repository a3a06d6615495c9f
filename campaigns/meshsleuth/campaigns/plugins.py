"""The public names for plug-ins. All other modules are internal."""

from meshsleuth.campaigns.collectors.base import Collected, Collection, Collector
from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Duration, Section
from meshsleuth.injectors.base import Effect, Injection, Injector, Stack
from meshsleuth.injectors.connectors import Connector

__all__ = [
    "Collected",
    "Collection",
    "Collector",
    "Connector",
    "Duration",
    "Effect",
    "Injection",
    "Injector",
    "Section",
    "Stack",
    "UserError",
]
