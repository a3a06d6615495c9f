"""What one cell holds, as far as its own text shows."""

import re
from typing import NamedTuple

from meshsleuth.cli.csv_input.units import TIME, unit_of

_GAPS = {
    *("", "na", "n/a", "#n/a", "nan", "null", "none", "undefined", "no data"),
    *("-", "\N{EN DASH}", "\N{EM DASH}"),
}
_DIGITS = r"(?:[0-9][0-9.,]*|[.,][0-9]+)"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<currency>[$€£¥]?) ?(?P<digits>[-+]?{_DIGITS}(?:[eE][-+]?[0-9]+)?)"
    r" ?(?P<symbol>(?:[^-+0-9.,:\s][^0-9]{0,30})?)"
)
_DURATION_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([^\W0-9]{1,12})[ ,:]{0,2}")
_THOUSANDS_SPACE = re.compile(r"(?<=[0-9])[ '\N{RIGHT SINGLE QUOTATION MARK}](?=[0-9]{3})")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_TIME_START = re.compile(
    r"(?:(?:[^\W\d]{2,3}|[a-z]{3,6}day)[,. ]+)?"  # A weekday
    r"(?:\d{1,4}:\d\d(?!\d)|\d{8}T\d{4}|\d{4}[-/.年]\d\d?[-/.月]\d|\d{4}-\d\d$"
    r"|\d\d?([-/])\d\d?(?:\1\d\d| \d\d?:)|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d(?![\d.])"
    rf"|\d\d?[-. ]+(?:{_MONTH}(?![a-z])|[^\W\d]+\.? \d{{4}})|{_MONTH}[- ]+\d)",
    re.IGNORECASE,
)


class Quantity(NamedTuple):
    digits: str
    """With the sign, and with the marks that only the whole column can explain."""
    symbol: str


def is_gap(cell: str) -> bool:
    return cell.lower() in _GAPS


def is_time(cell: str) -> bool:
    return _TIME_START.match(cell) is not None


def quantity_in(cell: str) -> Quantity | None:
    text = _THOUSANDS_SPACE.sub("", " ".join(cell.split())).replace("\N{MINUS SIGN}", "-")
    if found := _QUANTITY.fullmatch(text):
        symbol = f"{found['symbol']} {found['currency']}".strip()
        return Quantity(found["sign"] + found["digits"], symbol)
    return None


def seconds_in(cell: str) -> float | None:
    """Read a duration of several parts, such as `1m30s` or `1 minute, 30 seconds`."""
    parts = [(float(number), unit_of(symbol)) for number, symbol in _DURATION_PART.findall(cell)]
    if len(parts) < 2 or _DURATION_PART.sub("", cell):
        return None
    is_duration = all(unit.dimension == TIME for _, unit in parts)
    return sum(number * unit.factor for number, unit in parts) if is_duration else None


def dimension_of(cell: str) -> str | None:
    """None if the cell holds no number."""
    if quantity := quantity_in(cell):
        return None if is_time(cell) else unit_of(quantity.symbol).dimension
    return None if seconds_in(cell) is None else TIME
