"""Find operations whose responses have another shape, or another status of success."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from meshsleuth.diagnoser.baselines.response_fields import (
    BODY,
    FieldChange,
    field_changes,
    responses_in,
)
from meshsleuth.diagnoser.comparison.profiles import FEWEST, Behaviour, Difference, Sides
from meshsleuth.diagnoser.comparison.significance import Shares, chance_of_rise, level_among
from meshsleuth.diagnoser.counts.tallies import Operation

_LEVEL, _LEVEL_IF_IN_ALL = 0.005, 0.015
"""The second lets a change in all of four responses count against three that lack it."""
_UNLISTED_AT_FIRST = 8
"""A sidecar may need so many responses to tell fields from a map's keys, and lists none of them."""
_RESPONSES_ALIKE = 2
"""A judgement: how often a user reads a list before its content changes."""
_NAMED = 5


class _Shown(NamedTuple):
    name: str
    """The field's own name, without those of its parents, which a caller may wrap it in."""
    becomes: str
    text: str
    regression: bool = True

    def may_come_from(self, other: "_Shown") -> bool:
        """A caller may pass a value on under a name of its own."""
        is_value = self.becomes not in ("missing", "new")
        is_alike = self.name == other.name or (is_value and self.becomes == other.becomes)
        return is_alike and self.regression == other.regression


def differences(sides: Sides) -> Iterator[Difference]:
    shown = {name: [*_shown(now, before, sides)] for name, now, before in sides.shared()}
    shown = {name: own for name, own in shown.items() if own}
    below = {name: sides.below(name) & shown.keys() for name in shown}
    starting: dict[tuple[Operation, bool], list[str]] = defaultdict(list)
    callers: dict[tuple[Operation, bool], set[Operation]] = defaultdict(set)
    for name, own in shown.items():
        for one in own:
            # Of two that call each other, neither is below the other.
            lower = (other for other in below[name] if name not in below[other])
            sources = [other for other in lower if any(map(one.may_come_from, shown[other]))]
            for source in sources:
                callers[source, one.regression].add(name)
            if not sources:
                starting[name, one.regression].append(one.text)
    for (name, regression), texts in starting.items():
        text = " ".join(texts[:_NAMED])
        if more := len(texts[_NAMED:]):
            text += f" {more:,} more changed too."
        if above := sorted(callers[name, regression]):
            text += f" It also shows in {', '.join(map(' '.join, above))}."
        yield Difference(name, "changed_response", str(regression), text, regression)


def _shown(now: Behaviour, before: Behaviour, sides: Sides) -> Iterator[_Shown]:
    good = sides.good.name
    codes, usual_codes = +now.success_codes, +before.success_codes
    was_json = 2 * responses_in(before.fields) > usual_codes.total() >= FEWEST
    answers = Shares(codes.total(), codes.total(), 0, usual_codes.total())
    if codes and usual_codes and codes.keys().isdisjoint(usual_codes):
        if sides.is_proved(chance_of_rise(answers), _LEVEL_IF_IN_ALL):
            code, usual = (" or ".join(sorted(one)) for one in (codes, usual_codes))
            yield _Shown("", code, f"It answers {code}, where {good} answered {usual}.")
    elif was_json and not now.fields and codes.total() > _UNLISTED_AT_FIRST:
        text = f"None of its {codes.total():,} responses was read as JSON, as those of {good} were."
        yield _Shown(BODY, "invalid", text)
    renamed: set[str] = set()
    for change, shares in _proved(now.fields, before.fields, sides):
        renamed.update(change.new_names)
        what = change.describe()
        text = f"In {shares.hits:,} of {shares.trials:,} responses, {what}."
        becomes = change.new_type or ("empty" if change.is_emptied else "missing")
        is_filled_in = change.usual_type == "null" and change.new_type is not None
        yield _Shown(_own_name(change), becomes, text, regression=not is_filled_in)
    # A field is new if the good builds lack it, as seen from the candidate.
    for change, shares in _proved(before.fields, now.fields, sides):
        is_new = change.new_type is None and not change.is_emptied and shares.hits == shares.trials
        if is_new and change.path not in renamed:
            text = f"The field {change.path.removeprefix(BODY).removeprefix('.')} is new."
            yield _Shown(_own_name(change), "new", text, regression=False)


def _proved(
    fields: Counter[str], usual: Counter[str], sides: Sides
) -> Iterator[tuple[FieldChange, Shares]]:
    changes = [
        (change, _shares(change, fields, usual))
        for change in field_changes(fields, usual, rare=1.0, least=FEWEST)
    ]
    level = level_among(_LEVEL, (bool(shares.good_hits) for _, shares in changes))
    for change, shares in changes:
        is_in_all = shares.hits == shares.trials
        # What was optional may be missing more or less often with other data, but not always.
        if shares.good_hits and not (is_in_all and change.new_type in (None, "null")):
            continue
        is_plain = is_in_all and not shares.good_hits
        weighed = _independent(shares) if change.is_emptied and not is_in_all else shares
        if sides.is_proved(chance_of_rise(weighed), _LEVEL_IF_IN_ALL if is_plain else level):
            yield change._replace(usual_type=_usual_type(change, usual)), shares


def _independent(shares: Shares) -> Shares:
    """A user's cart stays empty until she fills it, so her responses are not separate draws."""
    return Shares(*(count // _RESPONSES_ALIKE for count in shares))


def _shares(change: FieldChange, fields: Counter[str], usual: Counter[str]) -> Shares:
    """A list whose items are of two types counts for both, so hits may exceed their trials."""
    (hits, trials), (good_hits, good_trials) = change.count_in(fields), change.count_in(usual)
    return Shares(min(hits, trials), trials, min(good_hits, good_trials), good_trials)


def _usual_type(change: FieldChange, usual: Counter[str]) -> str:
    """Of a field that was mostly null, give the type that it had otherwise."""
    types = (field.rpartition(" ") for field, _ in usual.most_common())
    return next((kind for path, _, kind in types if path == change.path and kind != "null"), "null")


def _own_name(change: FieldChange) -> str:
    return change.path.removesuffix(".*").rpartition(".")[2].removesuffix("[]")
