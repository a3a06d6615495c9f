"""Why a call failed."""

from typing import NamedTuple

from meshsleuth.contracts.records import Phase


class Failure(NamedTuple):
    phase: Phase
    reason: str
    is_overdue: bool = False
    """It failed for being late: past its deadline, or past a check's `max_latency`."""
