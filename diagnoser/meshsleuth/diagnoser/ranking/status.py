"""Say whether a window shows suspects, health, or too little to tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.diagnoser.counts.tallies import LOST, TOTAL, Tally
from meshsleuth.diagnoser.ranking.detectors.stalls import describe
from meshsleuth.diagnoser.ranking.finding import Suspect, name_of
from meshsleuth.diagnoser.ranking.scoring import Question

type Status = Literal["suspects", "healthy", "no_data"]

MAX_LAG_S = 10.0
MAX_LOST_SHARE = 0.1
_NAMED = 3


@dataclass(frozen=True)
class BlindSpots:
    """What a live window's counts do not show. A trace file has none of these."""

    silent_services: Sequence[str] = ()
    lag_s: float = 0.0
    redis_problem: str | None = None
    refusing_services: Sequence[str] = ()
    """Those whose sidecars have turned connections away."""
    unmatched_checks: Sequence[str] = ()
    open_calls: Sequence[Stall] = ()
    """Calls that have long had no answer. They are no culprit if their usual time is unknown."""


def assess(
    tally: Tally,
    question: Question,
    listed: Sequence[Suspect],
    culprits: Sequence[Suspect],
    blind_spots: BlindSpots,
) -> tuple[Status, str]:
    """Return the status, and a summary that says what it rests on.

    `culprits` are those of `origin`, which decide the status whatever the method.
    """
    masked = tally[TOTAL, "masked"]
    failed = sum(tally[TOTAL, outcome] for outcome in question.counted)
    judged = tally[TOTAL, "passed"] + tally[TOTAL, "failed"] + masked
    own_troubles = _own_troubles(tally, blind_spots)
    if culprits:
        top = listed if failed and question.method != "origin" else culprits
        return "suspects", " ".join([_top_suspect(top, failed, judged), *own_troubles])
    if own_troubles:
        return "no_data", " ".join(own_troubles)
    if doubt := _doubt(tally, judged, blind_spots):
        return "no_data", doubt
    if failed:
        return "healthy", f"{failed:,} of {judged:,} transactions failed, as in the baseline."
    summary = f"All {judged:,} transactions passed."
    if masked:
        summary = (
            f"The entry call passed in all {judged:,} transactions. "
            f"In {masked:,} of them, a call below it failed."
        )
    if any(suspect.role == "hint" for suspect in listed):
        summary += " The hints are changes that raise no alarm."
    if unmatched := blind_spots.unmatched_checks:
        more = f" and {len(unmatched) - _NAMED} more" if len(unmatched) > _NAMED else ""
        summary += f" The checks on {', '.join(unmatched[:_NAMED])}{more} have matched nothing."
    return "healthy", summary


def _top_suspect(suspects: Sequence[Suspect], failed: int, judged: int) -> str:
    first = [suspect for suspect in suspects if suspect.score == suspects[0].score]
    who = f"The top suspect is {name_of(first[0].component)}"
    what = f"{failed:,} of {judged:,} transactions failed"
    if first[0].symptom == "slow":
        what = f"it is slow, and {what if failed else f'all {judged:,} transactions passed'}"
    elif first[0].symptom == "stalled":
        what = f"its calls get no answer{f', and {what}' if failed else ''}"
    return f"{who if len(first) == 1 else f'{len(first)} suspects tie'}: {what}."


def _own_troubles(tally: Tally, blind_spots: BlindSpots) -> list[str]:
    """These are said even beside a suspect, which may only be their effect."""
    troubles = []
    if blind_spots.redis_problem:
        troubles.append(f"New calls are not being counted. {blind_spots.redis_problem}")
    if refused := tally[LOST, "refused"]:
        services = ", ".join(blind_spots.refusing_services)
        troubles.append(
            f"{f'The sidecar of {services}' if services else 'A sidecar'} ran out of file "
            f"descriptors, and turned away {refused:,} connections. Raise its limit of open "
            "files (`ulimit -n`)."
        )
    return troubles


def _doubt(tally: Tally, judged: int, blind_spots: BlindSpots) -> str | None:
    """Say why a window with no culprit cannot be called healthy."""
    if silent := blind_spots.silent_services:
        return f"No word from the sidecar of {', '.join(silent)}. Start it again."
    if blind_spots.lag_s > MAX_LAG_S:
        return f"The diagnoser is {blind_spots.lag_s:.0f} s behind. Ask again shortly."
    if stalls := blind_spots.open_calls:
        return (
            f"{describe(stalls)}, at {stalls[0].service} {stalls[0].operation}. Its usual time is "
            "not known yet. A call with no answer fails at its deadline: ask again then."
        )
    if unreadable := tally[LOST, "unreadable"]:
        return f"{unreadable:,} batches of records were unreadable. Run one version everywhere."
    incomplete, dropped = tally[TOTAL, "incomplete"], tally[LOST, "dropped"]
    if incomplete + dropped > MAX_LOST_SHARE * judged:
        return (
            f"Too much is missing to call it healthy: {incomplete:,} incomplete transactions "
            f"and {dropped:,} dropped records, against {judged:,} whole transactions."
        )
    if not judged:
        only = " Only background calls ran." if tally[TOTAL, "background"] else ""
        return f"No transactions in this window.{only} Send traffic, or widen it."
    return None
