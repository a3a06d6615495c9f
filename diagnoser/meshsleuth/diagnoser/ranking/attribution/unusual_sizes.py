"""Blame a wrong value on the first service whose message had an unusual size or status.

A wrong value often changes a message's length or status: `null` for an object, 0 for 4200, or a
refusal. It then changes the messages that pass it on, so the first such message shows the author.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.protocols.registry import PROTOCOLS
from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.counts.histograms import (
    ANSWER,
    Histogram,
    Profile,
    Series,
    answer_of,
    request_size_of,
)
from meshsleuth.diagnoser.counts.likelihood import log_likelihood_ratio
from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    operation_of,
    relayed_from,
    walk,
)
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.origins import cause_of

# These were set with `benchmarks/mutants.py` in view.
_RARE = 0.02
"""A size or a status is unusual if at most this share of good messages has it."""
_MIN_REFERENCE = 5
_NEEDED_RATIO = 4.0
_NEEDED_SHARE = 0.5
"""Of the sampled failures that hold such a message at all."""
_CHANCE_OF_A_REFUSAL = 0.1
"""Where no call has passed yet, to compare with."""


class _Message(NamedTuple):
    author: Operation | None
    """None for the outside world."""
    series: Series
    value: Any
    is_checked: bool
    """The call whose check has failed got it or sent it, or a call below that one did."""


class _Unusual(NamedTuple):
    author: Operation | None
    series: Series
    value: Any
    chance: float
    usual: Any


def by_unusual_size(
    cases: Sequence[SampledFailure], window: Profile, baseline: Profile
) -> list[Attribution]:
    by_place: dict[Operation, list[SampledFailure]] = defaultdict(list)
    for case in cases:
        if cause_of(case.origin) in ("content", "exception"):
            by_place[case.place].append(case)
    return [
        attribution
        for own in by_place.values()
        for attribution in _attributions(own, window, baseline)
    ]


def _attributions(
    cases: Sequence[SampledFailure], window: Profile, baseline: Profile
) -> Iterator[Attribution]:
    unusual: dict[SampledFailure, dict[Series, _Unusual]] = {case: {} for case in cases}
    sent: Counter[Series] = Counter()
    present: Counter[Series] = Counter()
    for case in cases:
        messages = list(_messages(case))
        sent.update(message.series for message in messages)
        present.update({message.series for message in messages})
        for author, series, value, is_checked in messages:
            references = window.get(series, Counter()), baseline.get(series, Counter())
            if rarity := _rarity(series, value, *references, is_checked):
                unusual[case].setdefault(series, _Unusual(author, series, value, *rarity))
    hits = Counter(series for found in unusual.values() for series in found)

    def is_telling(message: _Unusual) -> bool:
        series = message.series
        chance = min(0.99, message.chance * sent[series] / present[series])
        significant = log_likelihood_ratio(hits[series], present[series], chance) >= _NEEDED_RATIO
        return significant and hits[series] >= _NEEDED_SHARE * present[series]

    accused: dict[Operation | None, list[tuple[SampledFailure, _Unusual]]] = defaultdict(list)
    for case, found in unusual.items():
        if first := next(filter(is_telling, found.values()), None):
            accused[first.author].append((case, first))
    for author, found_in in accused.items():
        if author:
            why = (
                f"In {len(found_in)} of {len(cases)} sampled failures, {_describe(found_in[0][1])}."
            )
            is_status = _is_about_status(found_in[0][1])
            symptom = "changed_status" if is_status else "wrong_value"
            facts = [Fact(kind="response", text=_describe(found_in[0][1]))]
            yield Attribution([case for case, _ in found_in], [author], why, symptom, facts)


def _messages(case: SampledFailure) -> Iterator[_Message]:
    """Yield what could have carried the value to the failure, in order, each with its author.

    An exception is put down only to the answers that the call got: a service is to blame for
    crashing on a request, however odd.
    """
    transaction, origin = case.transaction, case.origin
    is_content = origin.phase == "content"
    top = case.top if is_content else origin
    makers: dict[str, Call] = {}
    is_checked = False
    for call, finished in walk(transaction, top):
        is_checked |= is_content and call is origin
        if finished:
            source = relayed_from(transaction, call)
            makers[call.id] = makers.get(source.id, source) if source else call
        # The size of a query's result goes with its rows, and no caller takes it for a field.
        if finished and _has_a_body(call) and (not call.phase or (call is origin and is_content)):
            maker = case.maker if call is origin else makers[call.id]
            yield _Message(operation_of(maker), *answer_of(call), is_checked)
        if finished and call is origin:
            return
        if not finished and is_content and call.request_bytes and _has_a_body(call):
            parent = transaction.calls.get(call.parent or "")
            author = operation_of(parent) if parent else None
            yield _Message(author, *request_size_of(call), is_checked)


def _has_a_body(call: Call) -> bool:
    protocol = PROTOCOLS.get(call.protocol or "")
    return protocol is None or protocol.carries_headers


def _rarity(
    series: Series, value: Any, passing: Histogram, baseline: Histogram, is_checked: bool
) -> tuple[float, Any] | None:
    """Return the chance of a value as rare as this one, and the usual value."""
    # A message that never used to vary has changed, even if some callers do not mind. That alone
    # does not clear a checked service that never saw it: after a restart, ids are shorter.
    constant = max(baseline.values(), default=0) >= (1 - _RARE) * max(baseline.total(), 1 / _RARE)
    if is_checked and constant and (found := _among(value, baseline)):
        return found
    known = passing + baseline
    if series.kind == ANSWER:
        statuses: Histogram = Counter()
        for (status, _), count in known.items():
            statuses[status, None] += count
        if known.total() < _MIN_REFERENCE and (value[0] or 0) >= 400:
            return _CHANCE_OF_A_REFUSAL, None
        if found := _among((value[0], None), statuses):
            return found
    is_common = any(h[value] > _RARE * h.total() for h in (passing, baseline))
    return None if is_common else _among(value, known)


def _among(value: Any, known: Histogram) -> tuple[float, Any] | None:
    total = known.total()
    rare = max(_RARE * total, 1)
    if total < _MIN_REFERENCE or known[value] > _RARE * total:
        return None
    chance = (sum(count for count in known.values() if count <= rare) + 1) / (total + 2)
    return chance, known.most_common(1)[0][0]


def _is_about_status(message: _Unusual) -> bool:
    return message.series.kind == ANSWER and (message.usual or [None])[0] != message.value[0]


def _describe(message: _Unusual) -> str:
    series, value, usual = message.series, message.value, message.usual
    if series.kind != ANSWER:
        callee = name_of((series.service, series.operation))
        return f"it sent {callee} a request of about {value:,} bytes, where {usual:,} is usual"
    if usual is None or usual[0] != value[0] or None in (usual[1], value[1]):
        instead = f" instead of its usual {usual[0]}" if usual and usual[0] != value[0] else ""
        return f"it answered with status {value[0]}{instead}"
    return f"its answer had about {value[1]:,} bytes, where {usual[1]:,} is usual"
