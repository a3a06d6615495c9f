"""Find the table in a CSV file: its delimiter, its header, and its rows of values."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from meshsleuth.cli.csv_input.cells import dimension_of, is_gap, is_time
from meshsleuth.cli.csv_input.units import TIME, unit_of
from meshsleuth.common.errors import UserError
from meshsleuth.common.files.text_files import NOT_UTF8, read_text

MAX_FILE_BYTES = 64 * 2**20
_SAMPLED_ROWS = 200
"""Enough to outvote a title and a header, and few enough to cost nothing."""
_DELIMITER_LINE = re.compile(r'"?sep=([^"\n])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
_FORMULA_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_MOMENT, _TEXT, _ERROR = "<moment>", "<text>", "<error>"
"""A cell's kind is one of these, or the dimension of its number."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    rows: list[Row]
    kinds: dict[int, str]

    def holds_times(self, column: int) -> bool:
        return self.kinds.get(column) == _MOMENT

    def holds_text(self, column: int) -> bool:
        return self.kinds.get(column) == _TEXT

    def holds_numbers(self, column: int) -> bool:
        return self.kinds.get(column, _TEXT) not in (_MOMENT, _TEXT)

    def error(self, line: int, message: str) -> UserError:
        return UserError(with_encoding_cause(f"{self.path}:{line}: {message}"))


def with_encoding_cause(message: str) -> str:
    """If the text that a message quotes could not be decoded, that is the cause to mend."""
    return f"{message} The likely cause: {NOT_UTF8}" if "\ufffd" in message else message


def read_table(path: Path) -> Table:
    text = read_text(path, MAX_FILE_BYTES, ascii_only=True)
    if declared := _DELIMITER_LINE.match(text):
        text = text[declared.end() :]  # Its line end stays, so that line numbers hold.
    table = _find_table(path, text, declared[1] if declared else _delimiter(text))
    if len(table.names) == 1 and any(len(row.cells) == 2 for row in table.rows):
        table = _find_table(path, text, ";")  # One column, so its commas are decimal marks.
    if wide := next((row for row in table.rows if any(row.cells[len(table.names) :])), None):
        raise table.error(wide.line, "more cells than the header has. Quote decimal commas.")
    return table


def _delimiter(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    return next((d for d in "\t;|" if sum(d in line for line in lines) > len(lines) / 2), ",")


def _find_table(path: Path, text: str, delimiter: str) -> Table:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ")
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path}: not a CSV file ({error}). Save it as CSV.") from None
    kinds = _column_kinds(rows)
    start = _first_row_of_values(rows, kinds)
    if start is None:
        raise UserError(
            with_encoding_cause(
                f"{path}: it has no row of numbers. Give one row for each time, with a number "
                f"such as 812 or 812 ms in a cell of its own. It ends with {text.strip()[-60:]!r}."
            )
        )
    header = _header(rows[:start], kinds)
    if header is None:
        names = [f"column {n + 1}" for n in range(len(rows[start].cells))]
    else:
        names = rows[header].cells
        # Rows between the header and the first number are values too, though all gaps.
        start = next(n for n in range(header + 1, start + 1) if not _is_subheading(rows[n], kinds))
    while _is_footer(rows[-1], len(names), kinds) and len(rows) > start + 1:
        rows.pop()
    # With one column, an empty line is an empty cell. Files that were joined repeat the header.
    values = [r for r in rows[start:] if (len(names) == 1 or any(r.cells)) and r.cells != names]
    return Table(path, names, values, kinds)


def _kind(cell: str) -> str | None:
    if is_gap(cell):
        return None
    if _FORMULA_ERROR.fullmatch(cell):
        return _ERROR
    dimension = dimension_of(cell)
    return dimension if dimension is not None else _MOMENT if is_time(cell) else _TEXT


def _column_kinds(rows: list[Row]) -> dict[int, str]:
    """Return what most cells of each column hold, from left to right."""
    columns: dict[int, list[str]] = {}
    for row in rows:
        for column, cell in enumerate(row.cells):
            if not is_gap(cell):
                columns.setdefault(column, []).append(cell)
    kinds = {}
    for column, cells in sorted(columns.items()):
        # The top cell is most likely the column's name. Of two as common, the lower one counts.
        sample = (cells[1:] or cells)[:: -(1 + len(cells) // _SAMPLED_ROWS)]
        found = Counter(str(_kind(cell)) for cell in sample)
        if found[_TEXT] <= len(sample) * 0.75:  # Words among numbers are mistakes, or titles.
            del found[_TEXT]
        kinds[column] = found.most_common(1)[0][0]
    return kinds


def _first_row_of_values(rows: list[Row], kinds: dict[int, str]) -> int | None:
    filled = [n for n, row in enumerate(rows) if any(row.cells)]
    for n, following in zip(filled, [*filled[1:], None], strict=False):
        if not _holds_values(rows[n], kinds):
            continue
        # A title may be a number too. Then a full row of names follows it at once.
        is_title = n == filled[0] and following and len(filled) > 2
        if not (following and is_title and all(_kind(c) == _TEXT for c in rows[following].cells)):
            return n
    return None


def _compared(row: Row, kinds: dict[int, str]) -> list[tuple[str, bool]]:
    """Return the kind of each filled cell where times or numbers are usual, and whether it fits."""
    return [
        (kind, kind in (usual, _ERROR) or (row.at(column) == "0" and usual != _MOMENT))
        for column, usual in kinds.items()
        if usual != _TEXT and (kind := _kind(row.at(column))) is not None
    ]


def _holds_values(row: Row, kinds: dict[int, str]) -> bool:
    """A header may hold numbers too, as in `Time,200,95%`, but it does not begin like the rest."""
    cells = _compared(row, kinds)
    return any(kind not in (_MOMENT, _TEXT) for kind, _ in cells) and cells[0][1]


def _header(above: list[Row], kinds: dict[int, str]) -> int | None:
    """Return the last row above the values that names the columns."""
    compared = {n: _compared(row, kinds) for n, row in enumerate(above)}
    named = [n for n, cells in compared.items() if cells and not cells[0][1]]
    if len(named) > 1 and _is_row_of_units(units := above[named[-1]]):
        has_names = all(above[named[-2]].at(n) for n, cell in enumerate(units.cells) if cell)
        return named[-2] if has_names else named[-1]
    return named[-1] if named else None


def _is_row_of_units(row: Row) -> bool:
    def is_unit(cell: str) -> bool:
        dimension = unit_of(cell).dimension
        return cell[0] in "([" or dimension in (TIME, "bytes", "%") or dimension.endswith("/s")

    return all(is_gap(cell) or is_unit(cell) for cell in row.cells[1:]) and any(row.cells[1:])


def _is_subheading(row: Row, kinds: dict[int, str]) -> bool:
    """A row of units or of dashes, with no time, index or label of its own."""
    cells = _compared(row, kinds)
    has_only_words = bool(cells) and all(kind == _TEXT for kind, _ in cells)
    return len(kinds) > 1 and (has_only_words or all(map(is_gap, row.cells)))


def _is_footer(row: Row, width: int, kinds: dict[int, str]) -> bool:
    """An empty line, a remark, or totals, which have a word where the other rows have a time."""
    is_remark = len(row.cells) < width and not any(fits for _, fits in _compared(row, kinds))
    is_labelled = width > 1 and _kind(row.at(0)) == _TEXT and kinds.get(0) != _TEXT
    return not any(row.cells) or is_remark or is_labelled
