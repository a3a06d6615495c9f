"""The baseline as it was at each moment, so that a window is always judged by the same one.

A series gets a new version only when it has grown much, so it has some dozens in all.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from meshsleuth.diagnoser.counts.histograms import Histogram, Profile, Series

KEPT_S: Final = 7 * 86400
_YOUNG = 200
_GROWTH_WHILE_YOUNG, _GROWTH = 1.25, 1.5
_LONGEST_STEP_S = 6 * 3600

_decode = msgspec.msgpack.Decoder(dict[Any, int]).decode


class Version(msgspec.Struct, array_like=True, gc=False):
    """A stored format."""

    at_s: float
    """It holds only calls from before this."""
    total: int
    values: msgspec.Raw
    """A ranking decodes one or two versions of the many that it reads."""


def version_of(values: Histogram, at_s: float) -> Version:
    return Version(at_s, values.total(), msgspec.Raw(msgspec.msgpack.encode(values)))


def is_version_due(versions: Sequence[Version], values: Histogram, at_s: float) -> bool:
    if not versions:
        return True
    last, total = versions[-1], values.total()
    since_s = at_s - last.at_s
    if total < _YOUNG * len(values) ** 0.5:
        return total >= _GROWTH_WHILE_YOUNG * last.total or total < last.total
    # Counts are halved when they grow large, so only the series' age can space these versions.
    return since_s >= min(_LONGEST_STEP_S, (_GROWTH - 1) * (last.at_s - versions[0].at_s))


def with_version(versions: Sequence[Version], new: Version) -> list[Version]:
    first_kept = bisect_right(versions, new.at_s - KEPT_S, key=lambda version: version.at_s)
    return [*versions[max(0, first_kept - 1) :], new]


class History:
    def __init__(
        self, versions: Mapping[Series, Sequence[Version]], forgotten_s: Sequence[float] = ()
    ) -> None:
        """`forgotten_s` are the times at which the user had the baseline learned anew."""
        self._versions = versions
        self._forgotten_s = forgotten_s

    def usual(self, series: Series, at_s: float) -> Histogram:
        versions = self._versions.get(series, ())
        place = bisect_right(versions, at_s, key=lambda version: version.at_s)
        if not place or any(versions[place - 1].at_s <= s <= at_s for s in self._forgotten_s):
            return Counter()
        return Counter(_decode(versions[place - 1].values))

    def profile(self, at_s: float) -> Profile:
        return {series: usual for series in self._versions if (usual := self.usual(series, at_s))}
