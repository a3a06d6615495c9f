"""Choose the few whole transactions at which a ranking takes a closer look."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

FAILURES_OF_EACH_KIND = 30
MAX_FAILURES = 600
"""These bound the time of a ranking. Of 30, a share is known to within about a fifth."""


def evenly[Item](items: Sequence[Item], most: int) -> list[Item]:
    """Take at most so many, the first among them."""
    return [items[n * len(items) // most] for n in range(most)] if len(items) > most else [*items]


def some_of_each[Item](
    newest_first: Sequence[Item], kinds_of: Callable[[Item], Iterable[Hashable]]
) -> list[Item]:
    """Sample failures so that a rare origin is not lost among those of a common one."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    for place, item in enumerate(newest_first):
        for kind in set(kinds_of(item)):
            places[kind].append(place)
    most = max(1, min(FAILURES_OF_EACH_KIND, MAX_FAILURES // max(1, len(places))))
    chosen = {place for own in places.values() for place in evenly(own, most)}
    return [newest_first[place] for place in sorted(chosen)]
