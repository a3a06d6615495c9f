"""Choose the columns to judge, and lay their values out in time."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from meshsleuth.cli.csv_input.numbers import read_numbers
from meshsleuth.cli.csv_input.table import Table, read_table, with_encoding_cause
from meshsleuth.cli.csv_input.timeline import Timeline, timeline_of
from meshsleuth.cli.csv_input.times import read_times
from meshsleuth.common.errors import UserError

_NOT_VALUES = re.compile(r"|t|ts|time|timestamp|date|datetime|index|seconds?")


class Columns(NamedTuple):
    name: str
    series: list[list[float | None]]
    """The judged column, then each control. A row that the file lacks is a gap."""
    unit: str
    timeline: Timeline


def read_columns(
    path: Path, column: str | None, controls: Sequence[str], decimal: str | None
) -> Columns:
    table = read_table(path)
    helpers = [_find(table, "--control", name) for name in controls]
    named = [] if column is None else [_find(table, "--column", column)]
    times = read_times(table, [*named, *helpers], decimal)
    taken = [*helpers, *(times.columns if times else ())]
    wanted = [*(named or [_only_candidate(table, taken)]), *helpers]
    numbers = [read_numbers(table, one, decimal) for one in wanted]
    timeline = timeline_of(table, times, wanted)
    series = [_laid_out(one.values, timeline.positions) for one in numbers]
    return Columns(table.names[wanted[0]], series, numbers[0].unit, timeline)


def _find(table: Table, flag: str, name: str) -> int:
    def folded(text: str) -> str:
        return " ".join(text.casefold().split())

    found = [n for n, known in enumerate(table.names) if folded(known) == folded(name)]
    if len(found) != 1:
        message = f"{flag}: {table.path} needs one column {name!r}. It has: {_listed(table)}."
        raise UserError(with_encoding_cause(message))
    return found[0]


def _only_candidate(table: Table, taken: list[int]) -> int:
    names = [name.casefold() for name in table.names]
    free = [
        column
        for column, name in enumerate(names)
        if table.holds_numbers(column) and column not in taken and not _NOT_VALUES.fullmatch(name)
    ]
    free = [column for column in free if names[column] in ("y", "value")] or free
    if len(free) != 1:
        raise UserError(f"--column: say which column of {table.path} to judge: {_listed(table)}.")
    return free[0]


def _listed(table: Table) -> str:
    return ", ".join(table.names)[:1000]


def _laid_out(values: list[float | None], positions: list[int]) -> list[float | None]:
    series: list[float | None] = [None] * (positions[-1] + 1 if positions else 0)
    for position, value in zip(positions, values, strict=True):
        series[position] = value
    return series
