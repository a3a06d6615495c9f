"""Find a table's time column, and read it as seconds."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from meshsleuth.cli.csv_input.cells import is_gap, is_time
from meshsleuth.cli.csv_input.numbers import read_numbers
from meshsleuth.cli.csv_input.table import Table
from meshsleuth.cli.csv_input.units import TIME, unit_of
from meshsleuth.common.errors import UserError

EPOCH = datetime(1970, 1, 1)
_TIME_NAME = re.compile(
    r"[@_#]? ?(?:t|ts|(?:unix|epoch|elapsed)?[ _]?time(?:[ _]?stamp)?|date(?:[ _/]?time)?|epoch"
    r"|elapsed|seconds?|minutes?|zeit|zeitstempel|datum|fecha|temps)(?:[ _].{1,6}| ?[(\[].*)?",
    re.IGNORECASE,
)
_EPOCH_NAME = re.compile(r"time|stamp|date|created|start|_at$", re.IGNORECASE)
_CLOCK = re.compile(
    r"T?(?<![\d.])(?P<hours>\d{1,4}):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?P<fraction>[.,]\d+)?"
    r"\s*(?:(?P<half>[ap])\.?\s?m\b\.?)?\s*(?:(?P<utc>Z|UTC|GMT)\b|(?-i:[A-Z]{3,5})\b)?"
    r"\s*(?:(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?(?:\s*[A-Z]{3,5}\b)?)?",
    re.IGNORECASE,
)
_BASIC_FORMAT = re.compile(r"^(\d{4})(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d)")
_DIGITS_OF_A_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d(?:[0-2]\d[0-5]\d[0-5]\d)?")
_DIGITS_OF_AN_EPOCH = re.compile(r"[1-3]\d{9}(?:\d{3}){0,3}(?:[.,]\d+)?")
_DATE_PART = re.compile(r"\d+|[^\W\d]{3,}")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_YEAR_FIRST = ("%Y %m %d", "%Y%m%d", "%Y %m", "%Y %b %d")
_MONTH_BY_NAME = ("%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_MOSTLY = 0.9
"""A measurement goes up about as often as down. A time goes one way, but for a few steps."""


class Times(NamedTuple):
    columns: list[int]
    seconds: list[float | None]
    """For each row. If the cells are plain numbers, in their own unit."""
    form: Literal["absolute", "local", "clock"]
    """`local` has a date but no zone, and `clock` has no date."""


def read_times(table: Table, taken: Collection[int], decimal: str | None) -> Times | None:
    """`taken` holds the columns that the user has named as values."""
    free = [column for column in range(len(table.names)) if column not in taken]
    if spelt := [one for one in free if table.holds_times(one) and _is_mostly_filled(table, one)]:
        spelt.sort(key=lambda column: not _TIME_NAME.fullmatch(table.names[column]))
        return _read_spelt(table, _with_other_half(table, spelt))
    for column in free:
        cells = [cell for row in table.rows if not is_gap(cell := row.at(column))]
        is_named = _TIME_NAME.fullmatch(table.names[column]) is not None
        is_epoch = all(map(_DIGITS_OF_AN_EPOCH.fullmatch, cells))
        if not (cells and (is_named or is_epoch)):
            continue
        if all(map(_DIGITS_OF_A_DATE.fullmatch, cells)):
            return _read_spelt(table, [column])
        if not table.holds_numbers(column):
            if re.search(r"\d", cells[0]):
                return _read_spelt(table, [column])
            continue
        values, unit = read_numbers(table, column, decimal)
        if unit_of(unit).dimension not in ("", TIME):
            raise _unreadable(table, table.rows[0].line, cells[0])
        # Elsewhere than first, `time` may be a latency, and ten digits may be bytes.
        is_sure = (is_named and column == 0) or (
            is_epoch and (is_named or _EPOCH_NAME.search(table.names[column]))
        )
        if is_sure or ((is_named or column == 0) and _goes_one_way(values)):
            return Times([column], values, "absolute")
    return None


def _is_mostly_filled(table: Table, column: int) -> bool:
    """A column of remarks may hold a few times. One of dates may give each day only once."""
    is_named = _TIME_NAME.fullmatch(table.names[column])
    filled = sum(not is_gap(row.at(column)) for row in table.rows)
    return bool(filled and is_named) or filled > len(table.rows) / 2


def _goes_one_way(values: list[float | None]) -> bool:
    steps = [b - a for a, b in pairwise(v for v in values if v is not None) if a != b]
    rises = sum(step > 0 for step in steps)
    return bool(steps) and max(rises, len(steps) - rises) >= _MOSTLY * len(steps)


def _with_other_half(table: Table, columns: list[int]) -> list[int]:
    """Return the first column, or two if the date and the time of day have one each."""
    halves: dict[tuple[bool, bool], int] = {}
    for column in columns:
        cells = [cell for row in table.rows[:20] if is_time(cell := row.at(column))]
        has_date = any(_DATE_PART.search(_CLOCK.sub("", cell)) for cell in cells)
        halves.setdefault((has_date, any(map(_CLOCK.search, cells))), column)
    if (True, True) in halves:
        return [halves[True, True]]
    return [halves[key] for key in ((True, False), (False, True)) if key in halves] or columns[:1]


def _read_spelt(table: Table, columns: list[int]) -> Times:
    """`03/04/2030` is read whichever way puts the rows in order, and closest together."""

    def disorder(times: Times) -> tuple[int, float]:
        known = [second for second in times.seconds if second is not None]
        return sum(b <= a for a, b in pairwise(known)), max(known) - min(known)

    day_first = _read_with(table, columns, _DAY_FIRST + _MONTH_FIRST)
    if all(row.at(columns[0])[:4].isdigit() for row in table.rows):
        return day_first
    return min(day_first, _read_with(table, columns, _MONTH_FIRST + _DAY_FIRST), key=disorder)


def _read_with(table: Table, columns: list[int], formats: tuple[str, ...]) -> Times:
    seconds: list[float | None] = []
    day: float | None = None
    has_zone = False
    for row in table.rows:
        cell = " ".join(part for column in columns if not is_gap(part := row.at(column)))
        if not cell:
            seconds.append(None)
            continue
        text = _BASIC_FORMAT.sub(r"\1-\2-\3 \4:\5:\6", cell)
        clock = _CLOCK.search(text)
        date = _CLOCK.sub(" ", text, count=1)
        # A sheet may give the date only in the first row of each day.
        if _DATE_PART.search(date) or not clock:
            day = _day_in_seconds(date, formats)
            if day is None:
                raise _unreadable(table, row.line, cell)
        has_zone = has_zone or bool(clock and (clock["utc"] or clock["sign"]))
        seconds.append((day or 0) + (_seconds_since_midnight(clock) if clock else 0))
    return Times(columns, seconds, "clock" if day is None else "absolute" if has_zone else "local")


def _unreadable(table: Table, line: int, cell: str) -> UserError:
    return table.error(
        line,
        f"cannot read the time {cell[:40]!r}, so the order of the rows is not known. "
        "Write times like 2030-01-31 12:00:00, or delete that column.",
    )


@lru_cache(maxsize=1024)
def _day_in_seconds(date: str, formats: tuple[str, ...]) -> float | None:
    parts = [part if part.isdigit() else part[:3].lower() for part in _DATE_PART.findall(date)]
    text = " ".join(part for part in parts if part not in _WEEKDAYS)
    # Only the order matters, so a date with no year gets one, and one that has 29 February.
    for written in (text, f"{text} 2000"):
        for known in (*_YEAR_FIRST, *formats, *_MONTH_BY_NAME):
            with suppress(ValueError):
                return (datetime.strptime(written, known) - EPOCH).total_seconds()
    return None


def _seconds_since_midnight(clock: re.Match[str]) -> float:
    hours, minutes = int(clock["hours"]), int(clock["minutes"])
    fraction = float((clock["fraction"] or "0").replace(",", "."))
    if clock["fraction"] and not clock["seconds"]:
        return hours * 60 + minutes + fraction  # Excel's mm:ss.0
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"] in "pP" else 0)
    offset_minutes = int(clock["zone_hours"] or 0) * 60 + int(clock["zone_minutes"] or 0)
    minutes += offset_minutes if clock["sign"] == "-" else -offset_minutes
    return hours * 3600 + minutes * 60 + int(clock["seconds"] or 0) + fraction
