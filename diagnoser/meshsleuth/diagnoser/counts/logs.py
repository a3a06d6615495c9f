"""Count what services write to their logs, as histograms.

    ERRORS       of an instance: how often each exception or error line came
    ERROR_RATES  of a service: the same by template, beside the seconds that they came in
    LINES        of an operation: the requests in which one line's template followed another's

Series and their values are a stored format.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final

from msgspec.structs import astuple

from meshsleuth.contracts.logs.templates import template_of
from meshsleuth.contracts.records import LoggedError, Sample
from meshsleuth.diagnoser.counts.histograms import Measure, Profile, Series, SeriesKey

ERRORS: Final = "errors"
ERROR_RATES: Final = "error-rates"
LINES: Final = "lines"
EACH_SECOND: Final = None
"""Among `ERROR_RATES`, whose other values are templates."""
REQUEST_EDGE: Final = ""
"""In a pair of lines, it stands for the request's start or end."""


def log_counts_in(sample: Sample) -> Iterator[tuple[SeriesKey, dict[Any, int]]]:
    if sample.span_s:
        yield seconds_watched(sample.service, max(1, round(sample.span_s)))
    for error, count in sample.errors:
        for series, value in error_measures(sample.service, sample.instance, error):
            yield series, {value: count}
    for operation, first, second, count in sample.line_pairs:
        yield (LINES, sample.service, operation, None), {(first, second): count}


def seconds_watched(service: str, seconds: int) -> tuple[SeriesKey, dict[Any, int]]:
    """A quiet time counts too, or nothing would show that an error is new."""
    return (ERROR_RATES, service, "", None), {EACH_SECOND: seconds}


def error_measures(service: str, instance: str | None, error: LoggedError) -> list[Measure]:
    return [
        (Series(ERRORS, service, "", instance), astuple(error)),
        (Series(ERROR_RATES, service, ""), error_template(error)),
    ]


@lru_cache(maxsize=4096)
def error_template(error: LoggedError) -> str:
    """It leaves out the frame, so that an old error is not new once a deploy has moved its line."""
    return ": ".join(filter(None, (error.type, template_of(error.message))))


def errors_in(profile: Profile) -> Iterator[tuple[str, str | None, LoggedError, int]]:
    """Yield each error with its service, its instance and its count."""
    for series, errors in profile.items():
        for error, count in errors.items() if series.kind == ERRORS else ():
            yield series.service, series.caller, LoggedError(*error), count
