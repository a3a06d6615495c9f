"""Check that a table's rows are one series, oldest first, and find the rows that are missing.

Rows are never reordered or dropped. `--start-index` counts rows, and once they have moved,
nobody can know which row the user meant.
"""

import re
import statistics
import zoneinfo
from collections.abc import Collection
from datetime import timedelta
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from meshsleuth.cli.csv_input.cells import is_gap
from meshsleuth.cli.csv_input.table import Row, Table
from meshsleuth.cli.csv_input.times import EPOCH, Times
from meshsleuth.common.errors import UserError

_HOUR_S, _DAY_S = 3600, 86400
_JITTER = 0.25
"""Of a step. Months differ by a tenth, and scrapes are seldom later than that."""
_MAX_UNEVEN_SHARE = 0.1
_MAX_MISSING_SHARE = 0.5
"""Of the rows. With more, the file joins separate periods, whose distance is not of interest."""
_SERIES_NAME = re.compile(r"_?(?:series|metric|field|instance|service|pod|host|job)(?:[ _]?name)?")
_ONE_SERIES = "Keep the rows of one series, or give each series a column of its own."


class Timeline(NamedTuple):
    positions: list[int]
    """Each row's place in an evenly spaced series."""
    note: str | None = None


class _Step(NamedTuple):
    """From one row to the next that has a time. The rows are given by their indexes."""

    earlier: int
    later: int
    start_s: float
    length_s: float


def timeline_of(table: Table, times: Times | None, wanted: Collection[int]) -> Timeline:
    in_file_order = list(range(len(table.rows)))
    steps = _steps(table, times, wanted) if times else []
    usual_s = statistics.median_low([abs(s.length_s) for s in steps if s.length_s] or [0])
    if times:
        steps = [step._replace(length_s=_elapsed_s(step, usual_s, times)) for step in steps]
        _check_order(table, times, steps)
    _check_labels(table, has_times=bool(times))
    if not steps:
        return Timeline(in_file_order)
    counts = {step: step.length_s / usual_s for step in steps}
    uneven = sum(abs(count - max(1, round(count))) > _JITTER for count in counts.values())
    if uneven > _MAX_UNEVEN_SHARE * len(steps):
        return Timeline(in_file_order, "The times are uneven. Each row was taken as one step.")
    missing = {s.later: max(0, round(n) - (s.later - s.earlier)) for s, n in counts.items()}
    total = sum(missing.values())
    if not total:
        return Timeline(in_file_order)
    line = table.rows[max(missing, key=missing.__getitem__)].line
    note = f"By the times, {total:,} rows are missing, the most of them above line {line}."
    if total > _MAX_MISSING_SHARE * len(table.rows):
        return Timeline(
            in_file_order,
            f"{note} The rows were joined, so any drift in that time counts as part of the effect.",
        )
    shifts = accumulate(missing.get(index, 0) for index in in_file_order)
    positions = [index + shift for index, shift in enumerate(shifts)]
    return Timeline(positions, f"{note} They were taken as gaps.")


def _steps(table: Table, times: Times, wanted: Collection[int]) -> list[_Step]:
    for row, second in zip(table.rows, times.seconds, strict=True):
        if second is None and not all(is_gap(row.at(column)) for column in wanted):
            raise table.error(
                row.line, "this row has a value but no time. Add its time, or delete the row."
            )
    known = [(index, second) for index, second in enumerate(times.seconds) if second is not None]
    return [_Step(i, j, start, end - start) for (i, start), (j, end) in pairwise(known)]


def _elapsed_s(step: _Step, usual_s: float, times: Times) -> float:
    """Return how long a step took, which is not what a wall clock shows at every hour."""
    if times.form == "clock" and 0 < step.length_s + _DAY_S <= max(_HOUR_S, 2 * usual_s):
        return step.length_s + _DAY_S
    if times.form == "local" and usual_s <= _HOUR_S:
        for shift_s in (_HOUR_S, -_HOUR_S):
            fits = abs(step.length_s - shift_s - usual_s) <= _JITTER * usual_s
            # The hour that is skipped begins a step later. The one that repeats holds the new row.
            within_s = step.start_s + step.length_s - max(shift_s, 0)
            if fits and _clocks_change(within_s, shift_s):
                return step.length_s - shift_s
    return step.length_s


def _clocks_change(local_s: float, shift_s: int) -> bool:
    """Say whether daylight saving skips or repeats this local time in any zone."""
    try:
        moment, shift = EPOCH + timedelta(seconds=local_s), timedelta(seconds=shift_s)
    except OverflowError:
        return False
    second_time = moment.replace(fold=1)
    return any(
        (zone.utcoffset(moment) or timedelta()) + shift == zone.utcoffset(second_time)
        for zone in _zones()
    )


@cache
def _zones() -> list[zoneinfo.ZoneInfo]:
    return [zoneinfo.ZoneInfo(name) for name in zoneinfo.available_timezones()]


def _check_order(table: Table, times: Times, steps: list[_Step]) -> None:
    wrong = [step for step in steps if step.length_s <= 0]
    if not wrong:
        return
    step = wrong[0]
    row, earlier = table.rows[step.later], table.rows[step.earlier]

    def time_of(one: Row) -> str:
        return " ".join(one.at(column) for column in times.columns)[:40]

    def refusal(cause: str, fix: str) -> UserError:
        return table.error(row.line, f"{cause} {fix}")

    backwards = f"the times run backwards, from {time_of(earlier)} to {time_of(row)}."
    same = times.seconds.index(times.seconds[step.later])
    if same < step.later:
        repeats = f"the time {time_of(row)} repeats that of line {table.rows[same].line}."
        if label := _label_that_differs(table, table.rows[same], row):
            raise refusal(repeats, f"The file has several series as rows: {label}. {_ONE_SERIES}")
        raise refusal(
            repeats,
            "Give one row for each time. If a spreadsheet has rounded the times, format them in "
            "full and save again. If the rows are in order as they are, delete the time column.",
        )
    if sum(one.length_s < 0 for one in steps) > sum(one.length_s > 0 for one in steps) * 4:
        raise refusal(
            backwards,
            "The newest row comes first. Sort the rows from oldest to newest, and count "
            "--start-index from the oldest.",
        )
    if label := _label_that_differs(table, earlier, row):
        raise refusal(backwards, f"The file may have several series: {label}. {_ONE_SERIES}")
    name = table.names[times.columns[0]]
    raise refusal(
        backwards, f"Sort the rows from oldest to newest, or delete {name!r} if it is not the time."
    )


def _label_that_differs(table: Table, one: Row, other: Row) -> str | None:
    for column, name in enumerate(table.names):
        if table.holds_text(column) and one.at(column) != other.at(column):
            return f"{name!r} has {one.at(column)[:40]!r} and {other.at(column)[:40]!r}"
    return None


def _check_labels(table: Table, *, has_times: bool) -> None:
    """Series that were sampled at different moments repeat no time, but their names show them."""
    for column, name in enumerate(table.names):
        if not (table.holds_text(column) and _SERIES_NAME.fullmatch(name.lower())):
            continue
        labelled = [row for row in table.rows if row.at(column)]
        firsts = labelled[:1] + [b for a, b in pairwise(labelled) if a.at(column) != b.at(column)]
        # One name may follow another in time, as when a deploy replaces a pod.
        takes_turns = len({row.at(column) for row in firsts}) < len(firsts)
        if takes_turns or (len(firsts) > 1 and not has_times):
            label = _label_that_differs(table, firsts[0], firsts[1])
            raise table.error(
                firsts[1].line, f"the file has several series as rows: {label}. {_ONE_SERIES}"
            )
