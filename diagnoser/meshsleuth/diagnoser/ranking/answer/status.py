"""Say whether a window shows suspects, health, or too little to tell."""

from collections.abc import Sequence
from dataclasses import dataclass

from meshsleuth.common.wording import some_of
from meshsleuth.contracts.api.ranking import Status
from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.diagnoser.counts.tallies import LOST, TOTAL, Tally
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.scoring import Suspect
from meshsleuth.diagnoser.ranking.wording import describe_waits, name_of, time_of_day

MAX_LAG_S = 10.0
"""Well above the 6 s for which a partition has no owner when a diagnoser dies."""
MAX_LOST_SHARE = 0.1
"""A guess at how much can be missing before a failure could hide in it."""
_NEARLY_ALL = 0.9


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
    pending: str | None = None
    """What had not been counted when the wait for it ran out."""


def assess(
    tally: Tally,
    question: Question,
    listed: Sequence[Suspect],
    culprits: Sequence[Suspect],
    blind_spots: BlindSpots,
    host: Finding | None,
) -> tuple[Status, str]:
    """Return the status, and a summary that says what it rests on.

    `culprits` are those of `origin`, which decide the status whatever the method.
    """
    masked = tally[TOTAL, "masked"]
    failed = sum(tally[TOTAL, outcome] for outcome in question.counted)
    judged = _judged(tally)
    own_troubles = _own_troubles(tally, blind_spots)
    of_host = [host.why] if host else []
    if culprits:
        top = listed if failed and question.method != "origin" else culprits
        return "suspects", " ".join([_top_suspect(top, failed, judged), *own_troubles, *of_host])
    if own_troubles:
        return "no_data", " ".join(own_troubles)
    if doubt := _doubt(tally, judged, blind_spots):
        return "no_data", " ".join([doubt, *of_host])
    if failed:
        return (
            "healthy",
            f"{failed:,} of {judged:,} transactions failed, no more often than in the baseline.",
        )
    summary = f"All {judged:,} transactions passed."
    if masked:
        summary = (
            f"Users got a good answer in all {judged:,} transactions. "
            f"In {masked:,} of them, a call between services failed and its caller coped."
        )
    if any(suspect.finding.role == "hint" for suspect in listed):
        summary += " The hints below are changes that are too weak to raise an alarm."
    if unmatched := blind_spots.unmatched_checks:
        summary += f" The checks on {some_of(unmatched)} have matched no call."
    return "healthy", " ".join([summary, *of_host])


def blind_spot(tally: Tally, blind_spots: BlindSpots) -> str | None:
    """Say why the window could not be called healthy, even if it had no suspect."""
    return " ".join(_own_troubles(tally, blind_spots)) or _doubt(tally, _judged(tally), blind_spots)


def _judged(tally: Tally) -> int:
    return sum(tally[TOTAL, outcome] for outcome in ("passed", "failed", "masked"))


def _top_suspect(suspects: Sequence[Suspect], failed: int, judged: int) -> str:
    top, tied = suspects[0].finding, sum(one.score == suspects[0].score for one in suspects)
    replica = f", in its replica {suspects[0].instance}" if suspects[0].instance else ""
    who = f"The top suspect is {name_of(top.component)}{replica}"
    who = who if tied == 1 else f"{tied} suspects tie for first place"
    counts = f"{failed:,} of {judged:,} transactions failed."
    if top.headline and not failed:
        counts = f"All {judged:,} finished transactions passed." if judged else ""
    elif top.headline and not top.explains:
        counts = f"Apart from that, {counts}"
    elif tied == 1 and 0 < top.explains < _NEARLY_ALL * failed:
        counts = f"{counts[:-1]}, and it explains {top.explains:,} of them."
    sentences = [
        f"{who}: {top.headline}. {counts}".rstrip() if top.headline else f"{who}: {counts}"
    ]
    if (ended_s := suspects[0].ended_s) is not None:
        sentences.append(f"That ended at {time_of_day(ended_s)} UTC.")
        if len(suspects) > 1 and all(one.ended_s is not None for one in suspects):
            sentences.append("The other suspects have recovered too.")
    if top.doubt:
        sentences.append(f"This is unsure, because {top.doubt.reason}.")
    return " ".join(sentences)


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
        return (
            f"The sidecar of {', '.join(silent)} has stopped reporting, "
            "so failures there would be missed. Start it again."
        )
    if blind_spots.pending:
        return blind_spots.pending
    if blind_spots.lag_s > MAX_LAG_S:
        return f"The diagnoser is {blind_spots.lag_s:.0f} s behind. Ask again shortly."
    if stalls := blind_spots.open_calls:
        return (
            f"{describe_waits(stalls, f'{stalls[0].service} {stalls[0].operation}')}. That may be "
            "normal: its usual time is not known yet. Ask again after the calls' deadline."
        )
    if unreadable := tally[LOST, "unreadable"]:
        return (
            f"{unreadable:,} batches of records could not be read. "
            "Run the same version of meshsleuth everywhere."
        )
    incomplete, dropped = tally[TOTAL, "incomplete"], tally[LOST, "dropped"]
    if incomplete + dropped > MAX_LOST_SHARE * judged:
        return (
            f"Too much is missing to judge the stack: {incomplete:,} incomplete transactions "
            f"and {dropped:,} dropped records, against {judged:,} whole transactions."
        )
    if not judged:
        only = " Only background calls ran." if tally[TOTAL, "background"] else ""
        return f"No transactions in this window.{only} Send traffic, or widen the window."
    return None
