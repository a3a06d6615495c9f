"""Say whether a window shows suspects, health, or too little to tell."""

from collections.abc import Sequence
from typing import Literal

from meshsleuth.diagnoser.ranking import Entry, Failures
from meshsleuth.diagnoser.tallies import LOST, TOTAL
from meshsleuth.diagnoser.timeline import Window

type Status = Literal["suspects", "healthy", "no_data"]

MAX_LAG_S = 10.0
MAX_LOST_SHARE = 0.1


def assess(
    window: Window, entries: Sequence[Entry], failures: Failures, silent: Sequence[str]
) -> tuple[Status, str]:
    """Return the status, and one sentence that says what it rests on."""
    tally = window.tally
    masked = tally[TOTAL, "masked"]
    failed = tally[TOTAL, "failed"] + (masked if failures == "any" else 0)
    judged = tally[TOTAL, "passed"] + tally[TOTAL, "failed"] + masked
    if failed and entries:
        first = [f"{e.service} {e.operation or ''}".strip() for e in entries if e.rank == 1]
        who = f"The top suspect is {first[0]}" if len(first) == 1 else f"{len(first)} suspects tie"
        return "suspects", f"{who}: {failed:,} of {judged:,} transactions failed."
    if silent:
        return "no_data", f"No word from the sidecar of {', '.join(silent)}. Start it again."
    if window.lag_s > MAX_LAG_S:
        return "no_data", f"The diagnoser is {window.lag_s:.0f} s behind. Ask again shortly."
    incomplete, dropped = tally[TOTAL, "incomplete"], tally[LOST, "dropped"]
    if incomplete + dropped > MAX_LOST_SHARE * judged:
        return "no_data", (
            f"Too much is missing to call it healthy: {incomplete:,} incomplete transactions "
            f"and {dropped:,} dropped records, against {judged:,} whole transactions."
        )
    if not judged:
        only = " Only background calls ran." if tally[TOTAL, "background"] else ""
        return "no_data", f"No transactions in this window.{only} Send traffic, or widen it."
    if masked:
        return (
            "healthy",
            f"Users saw no failure in {judged:,} transactions; {masked:,} were masked.",
        )
    return "healthy", f"All {judged:,} transactions passed."
