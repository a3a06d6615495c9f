"""Count the seconds in which a service's requests had to wait for a worker or for CPU.

Each series is of one instance. Its values are rounded readings, and its counts are seconds.

    THROTTLED   the per cent of periods in which it used up its CPU limit, and that limit in cores
    UNACCEPTED  the connections that waited for a free worker
    HOST_CPU    the host's tasks that waited for each core, in tenths; the per cent of the host's
                CPU that was busy; and the per cent of it that this instance used

Series and their values are a stored format.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

from meshsleuth.contracts.records import Sample
from meshsleuth.diagnoser.counts.histograms import Series, SeriesKey
from meshsleuth.diagnoser.counts.tallies import Tally

THROTTLED: Final = "throttled"
UNACCEPTED: Final = "unaccepted"
HOST_CPU: Final = "host-cpu"
SATURATION_KINDS: Final = (THROTTLED, UNACCEPTED, HOST_CPU)
_BUSY_SHARE = 0.8
"""A calm second is left out, so that an idle stack stores nothing."""


def saturation_in(sample: Sample) -> Iterator[tuple[SeriesKey, dict[Any, int]]]:
    if (seen := sample.saturation) is None:
        return
    place = sample.service, "", sample.instance
    if seen.throttled_share:
        yield (THROTTLED, *place), {(_per_cent(seen.throttled_share), seen.cpu_limit_cores): 1}
    if seen.unaccepted_connections:
        yield (UNACCEPTED, *place), {seen.unaccepted_connections: 1}
    if seen.host_cores and (busy := seen.host_busy_share or 0) >= _BUSY_SHARE:
        own = sample.resources.get("cpu_cores", 0) / seen.host_cores
        waiting = round((seen.host_waiting_per_core or 0) * 2) * 5
        yield (HOST_CPU, *place), {(waiting, _per_cent(busy), _per_cent(own)): 1}


def _per_cent(share: float) -> int:
    return round(share * 10) * 10


def seconds_with(
    instances: Sequence[Series], is_wanted: Callable[[Any], bool] = bool
) -> Callable[[Tally], int]:
    """Count the seconds with a wanted reading, in the instance that has the most."""

    def seconds(tally: Tally) -> int:
        readings = (tally.histograms.get(series, {}) for series in instances)
        return max((sum(n for v, n in own.items() if is_wanted(v)) for own in readings), default=0)

    return seconds
