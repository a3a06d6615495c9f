"""The list of detectors."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Final

from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding

type Detector = Callable[[Evidence], list[Finding]]

_FUNCTIONS = (
    "meshsleuth.diagnoser.ranking.detectors.failures:detect",
    "meshsleuth.diagnoser.ranking.detectors.slowness:detect",
    "meshsleuth.diagnoser.ranking.detectors.early_returns:detect",
    "meshsleuth.diagnoser.ranking.detectors.changed_responses:detect",
    "meshsleuth.diagnoser.ranking.detectors.changed_statuses:detect",
    "meshsleuth.diagnoser.ranking.detectors.more_calls:detect",
    "meshsleuth.diagnoser.ranking.detectors.log_errors:detect",
    "meshsleuth.diagnoser.ranking.detectors.log_order:detect",
    "meshsleuth.diagnoser.ranking.detectors.host_cpu:detect",
    "meshsleuth.diagnoser.ranking.detectors.busy_workers:detect",
    "meshsleuth.diagnoser.ranking.detectors.stalls:detect",
    "meshsleuth.diagnoser.ranking.detectors.locks:detect",
    "meshsleuth.diagnoser.ranking.detectors.backlogs:detect",
    "meshsleuth.diagnoser.ranking.detectors.throttling:detect",
    "meshsleuth.diagnoser.ranking.detectors.outages:detect",
    "meshsleuth.diagnoser.ranking.detectors.memory_kills:detect",
)
"""A finding takes over its effects in this order, so the deeper causes come last."""

DETECTORS: Final[tuple[Detector, ...]] = tuple(map(resolve_name, _FUNCTIONS))
