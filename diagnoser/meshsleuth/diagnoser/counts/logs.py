"""Count what services write to their logs, as histograms.

    ERRORS  of an instance: how often each exception or error line came
    LINES   of an operation: how often one line's template followed another's within a request

Series and their values are a stored format.
"""

from collections.abc import Iterator
from typing import Any, Final

from msgspec.structs import astuple

from meshsleuth.contracts.records import LoggedError, Sample
from meshsleuth.diagnoser.counts.histograms import Profile, SeriesKey

ERRORS: Final = "errors"
LINES: Final = "lines"
REQUEST_EDGE: Final = ""
"""In a pair of lines, it stands for the request's start or end."""


def log_counts_in(sample: Sample) -> Iterator[tuple[SeriesKey, dict[Any, int]]]:
    for error, count in sample.errors:
        yield (ERRORS, sample.service, "", sample.instance), {astuple(error): count}
    for operation, first, second, count in sample.line_pairs:
        yield (LINES, sample.service, operation, None), {(first, second): count}


def errors_in(profile: Profile) -> Iterator[tuple[str, str | None, LoggedError, int]]:
    """Yield each error with its service, its instance and its count."""
    for series, errors in profile.items():
        for error, count in errors.items() if series.kind == ERRORS else ():
            yield series.service, series.caller, LoggedError(*error), count
