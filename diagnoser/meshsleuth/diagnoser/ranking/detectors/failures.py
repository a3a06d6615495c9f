"""Blame each failure on the call at which it starts.

The counts say where every failure started. The rules in `attribution/` then look at a sample of
whole transactions, and may show that some of those failures came from elsewhere: a check fails at
`web`, but the wrong value was made by `quotes`. Their counts then move to the real cause.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.counts.tallies import Component, Tally
from meshsleuth.diagnoser.ranking.attribution.absorbed_failures import by_absorbed_failure
from meshsleuth.diagnoser.ranking.attribution.changed_fields import by_changed_field
from meshsleuth.diagnoser.ranking.attribution.common_source import with_common_sources
from meshsleuth.diagnoser.ranking.attribution.correlated_callees import by_correlated_callee
from meshsleuth.diagnoser.ranking.attribution.guessed_links import (
    by_misplaced_call,
    by_unlikely_guess,
    rests_on_guesses,
)
from meshsleuth.diagnoser.ranking.attribution.ledger import Account, Ledger
from meshsleuth.diagnoser.ranking.attribution.refusals import by_refusal
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    few_of_each_transaction,
    sampled_failures_in,
    weight_of,
)
from meshsleuth.diagnoser.ranking.attribution.sentences import (
    describe_account,
    describe_bystander,
    quotes_of,
)
from meshsleuth.diagnoser.ranking.attribution.skipped_writes import by_skipped_write
from meshsleuth.diagnoser.ranking.attribution.unusual_sizes import by_unusual_size
from meshsleuth.diagnoser.ranking.attribution.usual_failures import discount_the_usual
from meshsleuth.diagnoser.ranking.episodes import Episode, WithoutHistograms, latest_episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Doubt, Finding
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import cause_of, reason_of

_GUESSED = Doubt(0.5, "only a guess ties its calls to the requests that failed")
_RECORDS_MISSING = Doubt(0.5, "records are missing below it, so the cause may lie further down")
_IN_A_ROW = 4
"""After so many sampled failures with another error, the earlier error is taken to be over."""
_BARE_STATUS = re.compile(r"(grpc-)?status \w+|")


def detect(evidence: Evidence) -> list[Finding]:
    question, window, baseline = evidence.question, evidence.profile, evidence.baseline
    all_cases = sampled_failures_in(evidence.failed, evidence.tally, question.counted)
    cases = left = few_of_each_transaction(all_cases)
    rules: list[Callable[[list[SampledFailure]], Iterable[Attribution]]] = [
        lambda left: by_unlikely_guess(left, evidence),
        by_misplaced_call,
        lambda left: by_changed_field(left, evidence),
        lambda left: by_unusual_size(left, window, baseline),
        lambda left: by_refusal(left, window, baseline),
        lambda left: by_skipped_write(left, evidence),
        lambda left: by_correlated_callee(left, evidence.tally),
    ]
    claims = []
    for rule in rules:
        for claim in list(rule(left)):
            if claim.symptom == "wrong_value" and rests_on_guesses(claim.cases, claim.suspects[0]):
                continue
            claims.append(claim)
            settled = set(claim.cases)
            left = [case for case in left if case not in settled]
    ledger = Ledger(evidence, all_cases)
    for claim in with_common_sources(claims, left):
        ledger.follow(claim)
    for claim in by_absorbed_failure(cases, evidence.failed):
        # The absorbed failure is still one, though it did not reach the entry call.
        ledger.follow(claim, clears_origin="masked" not in question.counted)
    findings = [
        _finding(component, account, ledger, evidence)
        for component, account in list(ledger.accounts.items())
        if account.started or account.gains
    ]
    discount_the_usual(findings, evidence)
    return findings


def _finding(component: Component, account: Account, ledger: Ledger, evidence: Evidence) -> Finding:
    gained = account.gained_cases
    explains = min(account.kept + weight_of(gained), evidence.spectra[component].failed)
    if not explains and account.lost:
        return Finding(
            component,
            "failures",
            "bystander",
            describe_bystander(component, account),
            harm=account.started,
            failures=account.started,
            shown_by=_calls_in(account.cases, component),
            caused_by=account.source,
        )
    is_traced = weight_of(gained) > account.kept
    cases = sorted([*gained, *account.kept_cases], key=lambda case: -case.transaction.at_s)
    places = {ledger.place_of(case) for case in cases} or {component}

    @WithoutHistograms
    def counts(tally: Tally) -> tuple[int, int]:
        failed = sum(tally.starting_at(place, evidence.question.counted) for place in places)
        return failed, sum(map(tally.involving, places))

    # Another bug may have come before or after this one, at the same place.
    latest = cases if is_traced or not cases else _with_the_latest_error(cases)
    others = {case for place in places for case in ledger.accounts[place].cases} - set(latest)
    episode = latest_episode(evidence.slices, counts)
    narrowed = episode and _narrowed(episode, latest, others)
    causes = evidence.spectra[component].started
    claims = [*account.gains, *ledger.confirmed[component]]
    return Finding(
        component,
        account.gains[0].symptom if is_traced else "failures",
        "culprit",
        describe_account(component, account, ledger.failures, narrowed, evidence),
        harm=explains,
        failures=max(explains, 1),
        explains=explains,
        is_unanswered=not is_traced and 2 * (causes["no_response"] + causes["late"]) > explains,
        doubt=_doubt(cases, component),
        facts=[fact for claim in claims for fact in claim.facts],
        quotes=quotes_of(account),
        shown_by=_calls_in(cases, component),
        episode=narrowed,
        counts=counts if narrowed == episode else None,
        group=account.group,
        cause=None
        if is_traced or account.group
        else _shared_cause(latest, component, ledger.partly_well),
    )


def _error_of(case: SampledFailure) -> str:
    """Equal errors differ in their numbers, such as how long a caller waited."""
    origin = case.origin
    return re.sub(r"\b\d[\d,.]* ?(?=m?s\b)", "", origin.exception or reason_of(origin) or "")


def _with_the_latest_error(newest_first: Sequence[SampledFailure]) -> list[SampledFailure]:
    """A logged exception is not tied to every call that met it, so a bare status fits any."""
    errors = Counter(map(_error_of, newest_first[:_IN_A_ROW]))
    named = [error for error, _ in errors.most_common() if not _BARE_STATUS.fullmatch(error)]
    if not named:
        return list(newest_first)
    own = [
        c for c in newest_first if _error_of(c) in errors or _BARE_STATUS.fullmatch(_error_of(c))
    ]
    return sorted(own, key=lambda case: _error_of(case) != named[0])


def _narrowed(
    episode: Episode, own: Sequence[SampledFailure], others: Collection[SampledFailure]
) -> Episode:
    if not own:
        return episode
    first_s, last_s = (pick(case.transaction.at_s for case in own) for pick in (min, max))
    times_s = [case.transaction.at_s for case in others]
    if sum(at_s > last_s for at_s in times_s) >= _IN_A_ROW:
        start_s = episode.start_s if episode.start_s <= last_s else first_s
        episode = episode._replace(start_s=start_s, end_s=last_s, has_ended=True)
    before_s = [at_s for at_s in times_s if episode.start_s <= at_s < first_s]
    if len(before_s) >= _IN_A_ROW:
        episode = episode._replace(start_s=first_s // 1, may_be_older=False)
    return episode


def _shared_cause(
    cases: Sequence[SampledFailure], component: Component, partly_well: Collection[str]
) -> Hashable:
    """Equal errors have one cause. A bare status may hide two, unless all operations give it."""
    if not cases or cause_of(cases[0].origin) == "content":
        return None
    error = _error_of(cases[0])
    if not error or (_BARE_STATUS.fullmatch(error) and component[0] in partly_well):
        return None
    return error, cases[0].origin.frame


def _doubt(cases: Sequence[SampledFailure], component: Component) -> Doubt | None:
    own = [case for case in cases if case.origin.service == component[0]]
    if len(own) == len(cases) > 0 and rests_on_guesses(own, own[0].place):
        return _GUESSED
    return _RECORDS_MISSING if 2 * sum(map(_lacks_records, own)) > len(cases) else None


def _lacks_records(case: SampledFailure) -> bool:
    origin, transaction = case.origin, case.transaction
    if origin.children > len(transaction.children.get(origin.id, ())):
        return True
    # A call whose parent is lost hangs from the root, and may really have been below this one.
    return bool(case.index.cut_off) and origin.id not in case.index.cut_off


def _calls_in(
    cases: Sequence[SampledFailure], component: Component
) -> Callable[[Assembled], list[Call]]:
    """Give the call that failed, and the suspect's calls if it has been traced to those."""
    by_transaction: dict[int, list[SampledFailure]] = defaultdict(list)
    for case in cases:
        by_transaction[id(case.transaction)].append(case)

    def calls_in(transaction: Assembled) -> list[Call]:
        own = by_transaction.get(id(transaction), [])
        origins = [case.origin for case in own]
        if not own or any(component in (case.place, (case.place[0], None)) for case in own):
            return origins
        return [*origins, *own[0].index.calls.get(component, ())]

    return calls_in
