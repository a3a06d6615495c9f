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
    "meshsleuth.diagnoser.ranking.detectors.stalls:detect",
    "meshsleuth.diagnoser.ranking.detectors.early_returns:detect",
)

DETECTORS: Final[tuple[Detector, ...]] = tuple(map(resolve_name, _FUNCTIONS))
