"""Sum up the trials as one row for each call of each entry operation."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from meshsleuth.campaigns.explore.analysis.call_trees import Name
from meshsleuth.campaigns.explore.analysis.knowledge import Knowledge
from meshsleuth.campaigns.explore.analysis.observations import Observation
from meshsleuth.campaigns.explore.analysis.trials import MAX_TRANSACTIONS, Trial
from meshsleuth.contracts.api.exploration import (
    Dependency,
    FindingDetail,
    FindingKind,
    Operation,
    TrialKind,
)

_EXAMPLES = 3

type _Decided = dict[Trial, list[Observation]]


def dependencies_in(knowledge: Knowledge) -> list[Dependency]:
    rows: dict[tuple[Name, str, Name], list[Trial]] = defaultdict(list)
    for trial in knowledge.trials:
        rows[trial.entry, trial.caller, trial.callee].append(trial)
    # Within an entry operation, the calls stay in the order in which they are made.
    ordered = sorted(rows.values(), key=lambda trials: trials[0].entry)
    return [_row(trials, knowledge) for trials in ordered]


def _operation(name: Name) -> Operation:
    return Operation(service=name.service, operation=name.operation)


def _row(trials: Sequence[Trial], knowledge: Knowledge) -> Dependency:
    first = trials[0]
    decided = {trial: seen for trial in trials if (seen := trial.agreeing())}
    every = [one for seen in decided.values() for one in seen]
    dependency = _dependency(decided)
    change = next(filter(None, map(_response_change, decided.values())), None)
    details = list(_findings(decided, knowledge.max_wait_s))
    timeouts_s = [one.timeout_s for one in every if one.timeout_s is not None]
    has_timeout = timeouts_s and not any(detail.kind == "no_timeout" for detail in details)
    examples = [id_ for detail in details for id_ in detail.examples] or _examples(every)
    tried = {trial.kind for trial in decided}
    is_fallback = all(trial.after for trial in trials)
    return Dependency(
        entry=_operation(first.entry),
        caller=first.caller,
        callee=_operation(first.callee),
        protocol=first.site.example.protocol,
        dependency=dependency,
        response_changed=change is not None if dependency == "soft" else None,
        response_change=change if dependency == "soft" else None,
        timeout_ms=float(f"{1000 * statistics.median_low(timeouts_s):.2g}")
        if has_timeout
        else None,
        attempts=max(map(_attempts, decided.values()), default=None),
        findings=[detail.kind for detail in details],
        details=details,
        examples=list(dict.fromkeys(examples)),
        fallback_for=_operation(first.after.callee) if first.after and is_fallback else None,
        trials=len(every),
        untried=[k for k in get_args(TrialKind.__value__) if k in {t.kind for t in trials} - tried],
        note=_note([trial for trial in trials if trial.kind not in tried], every, knowledge),
    )


def _dependency(decided: _Decided) -> Literal["hard", "soft", "unknown"]:
    if any(seen[0].is_needed for seen in decided.values()):
        return "hard"
    # A lost reply leaves the work done, so surviving that alone shows too little.
    return "soft" if any(trial.kind == "error" for trial in decided) else "unknown"


def _response_change(seen: list[Observation]) -> str | None:
    return seen[0].response_change if all(one.response_change for one in seen) else None


def _attempts(seen: list[Observation]) -> int:
    """Return the most that was seen again."""
    return sorted(one.attempts for one in seen)[-2:][0]


def _examples(seen: Iterable[Observation]) -> list[str]:
    return [one.transaction for one in seen][:_EXAMPLES]


def _findings(decided: _Decided, max_wait_s: float) -> Iterable[FindingDetail]:
    for kind in get_args(FindingKind.__value__):
        showing = [trial for trial, seen in decided.items() if kind in seen[0].findings]
        if showing:
            trial = max(showing, key=lambda trial: _attempts(decided[trial]))
            text = _explain(kind, trial, decided[trial], max_wait_s)
            yield FindingDetail(kind=kind, text=text, examples=_examples(decided[trial]))


def _explain(kind: FindingKind, trial: Trial, seen: list[Observation], max_wait_s: float) -> str:
    call, attempts = " ".join(trial.callee), _attempts(seen)
    layers = next(one.layers for one in seen if one.attempts == attempts)
    who = " and ".join(f"{layer.service} tried {layer.attempts} times" for layer in layers)
    match kind:
        case "no_timeout":
            return (
                f"{trial.caller} was still waiting for {call} after {max_wait_s:g} s. "
                f"Give that call a time-out in {trial.caller}'s client."
            )
        case "retry_storm":
            return (
                f"One failed call of {call} became {attempts}, with no pause that grows"
                f"{f': {who}' if who else ''}. Retry in one layer only, a few times, with back-off."
            )
        case "duplicate_write":
            return (
                f"{call} had done its work when its reply was lost, and "
                f"{who or f'it was sent {attempts} times'}. "
                "Give it an idempotency key, or do not retry it."
            )
    return (
        f"{trial.caller}'s write to {call} failed, and the user got the usual success. "
        "Fail the request, or keep the write and try it again."
    )


def _note(open_trials: list[Trial], seen: list[Observation], knowledge: Knowledge) -> str | None:
    if left_s := next((one.user_left_after_s for one in seen if one.user_left_after_s), None):
        return f"The workload gave up first, after {left_s:.2g} s, so no time-out could be seen."
    if not open_trials:
        return None
    if any(trial.needs_quiet for trial in open_trials):
        caller = open_trials[0].caller
        return f"{caller}'s calls carry no trace id, and it served several requests at once."
    if any(len(trial.hit) >= MAX_TRANSACTIONS for trial in open_trials):
        return "Its trials did not agree."
    if any(knowledge.is_gone(trial) or trial.is_given_up for trial in open_trials):
        return "The workload makes this call too seldom."
    return "Too few of its transactions came in time."
