"""Why a call failed."""

from typing import NamedTuple

from meshsleuth.contracts.records import Phase

REVISABLE_S = 50.0
"""A verdict can be changed for so long, since the diagnoser takes a correction for a minute."""


class Failure(NamedTuple):
    phase: Phase
    reason: str
    is_overdue: bool = False
    """It failed for being late: past its deadline, or past a check's `max_latency`."""
