"""Say what the runs had enough calls to compare, and what they had not."""

from collections.abc import Iterator, Sequence
from statistics import median

from meshsleuth.common.wording import some_of
from meshsleuth.contracts.run_files import RunFile
from meshsleuth.diagnoser.baselines.response_fields import responses_in
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.comparison.profiles import FEWEST, Behaviour, Profile, Sides, bursts
from meshsleuth.diagnoser.comparison.result import ComparedOperation
from meshsleuth.diagnoser.counts.histograms import OK
from meshsleuth.diagnoser.counts.tallies import Operation

_LEAST_REQUESTS = 20
_NAMED = 10


def compared(sides: Sides) -> list[ComparedOperation]:
    return [
        ComparedOperation(
            service=name[0],
            operation=name[1],
            calls=now.calls,
            good_calls=before.calls,
            median_ms=_median_ms(now),
            good_median_ms=_median_ms(before),
        )
        for name, now, before in sides.shared()
        if _is_comparable(sides, name)
    ]


def _median_ms(behaviour: Behaviour) -> float | None:
    times = [one.call.total_ms for one in behaviour.warm]
    return round(median(times), 2) if times else None


def _is_comparable(sides: Sides, name: Operation) -> bool:
    return min(sides.candidate[name].calls, sides.good[name].calls) >= MIN_CALLS


def _is_timed(sides: Sides, name: Operation) -> bool:
    return min(len(bursts(sides.candidate[name].warm)), len(sides.good[name].warm)) > FEWEST


def _has_too_few_responses(sides: Sides, name: Operation) -> bool:
    counts = [responses_in(side[name].fields) for side in (sides.candidate, sides.good)]
    return any(counts) and min(counts) < FEWEST


def too_little(sides: Sides, candidate: RunFile, good: Sequence[RunFile]) -> str | None:
    """Say why finding nothing would not mean that the builds are the same."""
    for profile, builds in ((sides.candidate, [candidate]), (sides.good, good)):
        if not any(run.traffic for build in builds for run in build.runs):
            return (
                f"The runs of {profile.name} hold no traffic: earlier versions did not record it. "
                "Record that build again with `meshsleuth record`."
            )
        if (count := sum(_requests(profile).values())) < _LEAST_REQUESTS:
            return (
                f"The runs of {profile.name} hold {count:,} requests, and {_LEAST_REQUESTS} are "
                "needed. Record it again with 100 or more, sent through the sidecars."
            )
    now, before = _requests(sides.candidate), _requests(sides.good)
    covered, good_covered = (
        sum(count for name, count in side.items() if _is_comparable(sides, name))
        for side in (now, before)
    )
    if 2 * covered < sum(now.values()) or min(covered, good_covered) < _LEAST_REQUESTS / 2:
        return (
            f"Only {covered:,} of its {sum(now.values()):,} requests went to operations that have "
            f"{MIN_CALLS} calls in both builds. Record both with the same workload, for longer."
        )
    shared = [name for name in now if _is_comparable(sides, name)]
    if not any(
        side[name].statuses[OK] for side in (sides.candidate, sides.good) for name in shared
    ):
        return "Every request failed or was refused, in both builds. Mend the workload."
    untimed = sum(
        now[name]
        for name in shared
        if min(side[name].statuses[OK] for side in (sides.candidate, sides.good)) >= MIN_CALLS
        and not _is_timed(sides, name)
    )
    if 2 * untimed > covered:
        return (
            "Too few of its calls could be timed, since the first are a warm-up and a burst counts "
            "as one. Send more requests, or fewer at once."
        )
    return None


def _requests(profile: Profile) -> dict[Operation, int]:
    """Where the load itself has a sidecar, no call comes from outside."""
    operations = profile.operations
    called = {callee for one in operations.values() for callee in one.callees}
    return {name: one.requests for name, one in operations.items() if one.requests} or {
        name: one.calls for name, one in operations.items() if name not in called
    }


def not_compared(sides: Sides, builds: Sequence[RunFile]) -> Iterator[str]:
    for build in builds:
        if old := sum(run.traffic is None for run in build.runs):
            yield (
                f"Failures, latency, calls and responses in {old:,} of {len(build.runs):,} runs "
                f"of {build.build}: an earlier version or another tool recorded only resources."
            )
    now, before = sides.candidate.operations.keys(), sides.good.operations.keys()
    if not (now and before):
        return
    both = {name for name in now & before if _is_comparable(sides, name)}
    timed = {name for name in both if _is_timed(sides, name)}
    unlisted = {name for name in both if _has_too_few_responses(sides, name)}
    for reason, names in (
        (f"Called only in {sides.candidate.name}", now - before),
        (f"Called only in {sides.good.name}", before - now),
        (f"Fewer than {MIN_CALLS} calls in a build", (now & before) - both),
        ("Latency and calls, with too few separate passes after the warm-up", both - timed),
        ("Fields, with too few sampled responses", unlisted),
    ):
        if names:
            yield f"{reason}: {some_of([' '.join(name) for name in sorted(names)], _NAMED)}."
