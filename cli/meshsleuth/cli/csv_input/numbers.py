"""Read a column's numbers, with one decimal mark and in one unit."""

import math
import re
from collections import Counter
from typing import NamedTuple

from meshsleuth.cli.csv_input.cells import Quantity, is_gap, quantity_in, seconds_in
from meshsleuth.cli.csv_input.table import Row, Table
from meshsleuth.cli.csv_input.units import unit_of

_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"[-+]?[1-9]\d\d")
_WELL_FORMED = {
    decimal: re.compile(
        rf"[-+]?(?:\d*|\d{{1,3}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})"
        rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


class Numbers(NamedTuple):
    values: list[float | None]
    unit: str
    """The one that most cells are written in. Empty if they are plain numbers."""


def read_numbers(table: Table, column: int, decimal: str | None) -> Numbers:
    quantities = [quantity_in(row.at(column)) for row in table.rows]
    decimal = decimal or _decimal_mark(table, quantities)
    written = [
        None if is_gap(row.at(column)) else _read(table, row, column, quantity, decimal)
        for row, quantity in zip(table.rows, quantities, strict=True)
    ]
    # A zero is the same in any unit, and is often written without one.
    symbols = Counter(one[1] for one in written if one and one[0])
    usual = symbols.most_common(1)[0][0] if symbols else ""
    dimension, factor = unit_of(usual)
    for row, one in zip(table.rows, written, strict=True):
        if one and one[0] and unit_of(one[1]).dimension != dimension:
            others = f"are in {usual}" if usual else "have no unit"
            raise table.error(
                row.line,
                f"{row.at(column)[:40]!r} cannot be compared with the other values of "
                f"{table.names[column]!r}, which {others}. Give the column one kind of unit.",
            )
    values = [one and one[0] * (unit_of(one[1]).factor / factor) for one in written]
    return Numbers(values, usual)


def _read(
    table: Table, row: Row, column: int, quantity: Quantity | None, decimal: str
) -> tuple[float, str]:
    value, symbol = math.nan, ""
    if quantity and _WELL_FORMED[decimal].fullmatch(quantity.digits):
        group = "," if decimal == "." else "."
        value = float(quantity.digits.replace(group, "").replace(decimal, "."))
        symbol = quantity.symbol
    elif (seconds := seconds_in(row.at(column))) is not None:
        value, symbol = seconds, "s"
    if abs(value) < 1e100:
        return value, symbol
    marked = quantity and not math.isfinite(value) and re.search("[.,]", quantity.digits)
    problem = f"is not a number with the decimal mark {decimal!r}" if marked else "is not a number"
    raise table.error(row.line, f"{row.at(column)[:40]!r} {problem}. Mend it, or empty the cell.")


def _decimal_mark(table: Table, quantities: list[Quantity | None]) -> str:
    cells = [(row, one) for row, one in zip(table.rows, quantities, strict=True) if one]
    marked = [(row, one) for row, one in cells if "." in one.digits or "," in one.digits]
    for _, (digits, _) in marked:
        if not _MAYBE_THOUSANDS.fullmatch(digits):
            last = re.findall("[.,]", digits)[-1]
            return str(last if digits.count(last) == 1 else ",."[last == ","])
    # A point is taken for a decimal point, unless 1.020 stands among values such as 980.
    with_hundreds = {one.symbol for _, one in cells if _HUNDREDS.fullmatch(one.digits)}
    for row, (digits, symbol) in marked:
        if "," in digits or symbol in with_hundreds:
            raise table.error(row.line, f"{digits} could be thousands or decimals. Pass --decimal.")
    return "."
