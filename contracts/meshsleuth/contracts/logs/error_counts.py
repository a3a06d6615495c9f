"""Count one container's errors by the second, with a bound on how many kinds are told apart."""

from collections import Counter, defaultdict
from typing import Final

from meshsleuth.contracts.records import LoggedError, Sample

MAX_GROUPS_PER_S: Final = 10
MAX_GROUPS: Final = 100
"""Both hold for exceptions and for error lines apart, so that a flood of lines hides no crash."""
GROUP_KEPT_S: Final = 600
"""A group that has not come for this long makes room for another."""
OTHER_ERRORS: Final = "(other errors, too many to tell apart)"


class ErrorCounts:
    def __init__(self) -> None:
        self._seconds: dict[int, Counter[LoggedError]] = defaultdict(Counter)
        self._last_seen: dict[str, dict[LoggedError, float]] = defaultdict(dict)
        """By kind, the longest unseen first."""

    def add(self, error: LoggedError, at_s: float) -> None:
        second = self._seconds[int(at_s)]
        if error not in second and not self._admits(error, second, at_s):
            error = LoggedError(error.kind, None, OTHER_ERRORS, None)
        second[error] += 1

    def _admits(self, error: LoggedError, second: Counter[LoggedError], at_s: float) -> bool:
        known = self._last_seen[error.kind]
        # One that is known has room of its own, or new ones would take it out of every second.
        room = MAX_GROUPS_PER_S * (2 if error in known else 1)
        if sum(other.kind == error.kind for other in second) >= room:
            return False
        if known.pop(error, None) is None and len(known) >= MAX_GROUPS:
            oldest = next(iter(known))
            if at_s - known[oldest] < GROUP_KEPT_S:
                return False
            del known[oldest]
        known[error] = at_s
        return True

    def take_samples(
        self, service: str, instance: str | None, before_s: float, shift_s: float = 0.0
    ) -> list[Sample]:
        """Return the seconds that began before then. `shift_s` leads to the sender's clock."""
        samples = []
        for second in sorted(second for second in self._seconds if second < before_s):
            sample = log_sample(service, instance, second + 0.5 + shift_s)
            sample.errors = list(self._seconds.pop(second).items())
            samples.append(sample)
        return samples


def log_sample(service: str, instance: str | None, at_s: float) -> Sample:
    """Return a sample with no traffic and no metrics, to hold what was read from a log."""
    return Sample(service, f"{instance}/log", at_s, 0.0, 0, 0, {}, {}, instance=instance)
