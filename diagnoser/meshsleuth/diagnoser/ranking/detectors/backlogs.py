"""Find queues that grow, and blame the service that usually takes their messages.

Publishing goes on and passes, so no transaction shows this. A queue that nobody has ever read, such
as one for dead letters, is meant to grow.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.protocols.base import OTHER, is_work
from meshsleuth.diagnoser.counts.tallies import QUEUE, Operation, Slice, Tally
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO, Finding
from meshsleuth.diagnoser.ranking.wording import in_words

_LEAST_MESSAGES = 10
_LEAST_S = 5
_LEFT_OVER = 0.25
"""Of what was published. Less may just be on its way, in a consumer that fetches in batches."""
_RECENT_SHARE = 1 / 3


class _QueueSlice(NamedTuple):
    start_s: float
    published: int
    consumed: int


class _Growth(NamedTuple):
    start_s: float
    published: int
    consumed: int
    is_draining: bool
    """It was a burst, and the consumer is working it off."""
    is_as_before: bool
    """It has filled for about as long before, and was emptied, as by a job that runs on a timer."""


def detect(evidence: Evidence) -> list[Finding]:
    findings = []
    for broker, queue in evidence.tally.queues():
        growth = _growth(broker, queue, evidence.slices, evidence.bounds_s[1])
        if growth and queue != OTHER and (consumer := _consumer(broker, queue, growth, evidence)):
            findings.append(_finding(broker, queue, growth, consumer, evidence))
    return findings


def has_a_grown_queue(tally: Tally) -> bool:
    counts = (_counts(tally, *queue) for queue in tally.queues())
    return any(published - consumed >= _LEAST_MESSAGES for published, consumed in counts)


def _counts(tally: Tally, broker: str, queue: str) -> tuple[int, int]:
    return tally[QUEUE, broker, queue, "published"], tally[QUEUE, broker, queue, "consumed"]


def _growth(broker: str, queue: str, slices: Sequence[Slice], end_s: float) -> _Growth | None:
    """Return what has happened since the queue was last as short as it gets."""
    own: list[_QueueSlice] = []
    waiting, longest_s = 0, 0.0
    for part in slices:
        published, consumed = _counts(part.tally, broker, queue)
        waiting = max(0, waiting + published - consumed)
        if own and not waiting:
            longest_s = max(longest_s, part.end_s - own[0].start_s)
        own = [*own, _QueueSlice(part.start_s, published, consumed)] if waiting else []
    published = sum(one.published for one in own)
    if waiting < max(_LEAST_MESSAGES, _LEFT_OVER * published) or end_s - own[0].start_s < _LEAST_S:
        return None
    recent_s = end_s - _RECENT_SHARE * (end_s - own[0].start_s) - 1
    is_draining = sum(one.consumed - one.published for one in own if one.start_s >= recent_s) > 0
    is_as_before = end_s - own[0].start_s < 2 * longest_s
    return _Growth(own[0].start_s, published, published - waiting, is_draining, is_as_before)


def _consumer(broker: str, queue: str, growth: _Growth, evidence: Evidence) -> Operation | None:
    tallies = evidence.earlier, evidence.tally
    if not any(_counts(tally, broker, queue)[1] for tally in tallies):
        # It may have stopped before it took a message that we saw.
        exits = [e for e in evidence.events if e.kind == "exited"]
        clients = {e.caller for tally in tallies for e in tally.edges() if e.service == broker}
        earlier = (event for event in exits if event.at_s <= growth.start_s + 1)
        stopped = [event.service for event in earlier if event.service in clients]
        return (stopped[-1], f"process {queue}") if stopped else None
    handled: Counter[Operation] = Counter()
    for edge in (edge for tally in tallies for edge in tally.edges()):
        if edge.caller == broker and is_work(edge.operation):
            handled[edge.service, edge.operation] += edge.calls
    # A task is named after its code, so its queue is not known. Its count has fallen, though.
    since = Counter[Operation]()
    for part in (part for part in evidence.slices if part.start_s > growth.start_s):
        since.update(
            {(e.service, e.operation): e.calls for e in part.tally.edges() if e.caller == broker}
        )
    named = [one for one in handled if one[1] == f"process {queue}"]
    candidates = named or [one for one in handled if one[1].startswith("task ")]
    return min(candidates, key=lambda one: (since[one] / handled[one], -handled[one]), default=None)


def _finding(
    broker: str, queue: str, growth: _Growth, consumer: Operation, evidence: Evidence
) -> Finding:
    waiting, end_s = growth.published - growth.consumed, evidence.bounds_s[1]
    text = f"{waiting:,} messages have piled up in the queue {queue} at {broker}"
    why = (
        f"{consumer[0]} does not keep up: {text}. In {in_words(end_s - growth.start_s)}, "
        f"{growth.published:,} were published and {growth.consumed or 'none'} consumed."
    )
    exits = (e for e in evidence.events if (e.kind, e.service) == ("exited", consumer[0]))
    has_exited = any(event.at_s >= growth.start_s - _LEAST_S for event in exits)
    if is_harmless := (growth.is_draining or growth.is_as_before) and not has_exited:
        why += " But the queue is getting shorter, or has been emptied after as long before."
    return Finding(
        evidence.question.component(*consumer),
        "backlog",
        "hint" if is_harmless else "culprit",
        why,
        harm=waiting,
        log_likelihood_ratio=HINT_RATIO,
        headline="its messages pile up",
        facts=[Fact(kind="resource", text=text, count=waiting)],
        episode=Episode(growth.start_s, end_s, waiting, growth.published),
        cause="backlog",
        # A consumer that waits for a slow callee falls behind through no fault of its own.
        follows_from=lambda other: (
            other.role == "culprit"
            and other.is_about_waiting
            and growth.consumed > 0
            and any(
                e.caller == consumer[0] and e.service == other.service
                for e in evidence.tally.edges()
            )
        ),
    )
