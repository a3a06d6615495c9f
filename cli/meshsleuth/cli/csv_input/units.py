"""Units as Grafana writes them into cells, where it scales each value by itself."""

import re
from functools import lru_cache
from typing import NamedTuple

TIME = "time"
_SECONDS = {
    name: seconds
    for names, seconds in {
        "ns nanosecond": 1e-9,
        "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s microsecond": 1e-6,
        "ms msec millisecond": 1e-3,
        "s sec second": 1.0,
        "m min minute": 60.0,
        "h hr hour": 3600.0,
        "d day": 86400.0,
        "w week": 7 * 86400.0,
        "y year": 365 * 86400.0,
    }.items()
    for name in (*names.split(), *(f"{name}s" for name in names.split() if len(name) > 1))
}
_PREFIXES = {
    "": 1.0,
    "n": 1e-9,
    "\N{MICRO SIGN}": 1e-6,
    "m": 1e-3,
    "k": 1e3,
    **{prefix: 1000.0**power for power, prefix in enumerate("KMGTPE", 1)},
    **{f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPE", 1)},
}
_MULTIPLES = {
    **{name: factor for name, factor in _PREFIXES.items() if factor >= 1},
    "Mil": 1e6,
    "Bil": 1e9,
    "Tri": 1e12,
    "Quadr": 1e15,
    "Quint": 1e18,
}
_DATA = re.compile(r"(?P<prefix>(?:[kmgtpe]i?)?)(?P<base>b|bytes?|bits?)", re.IGNORECASE)
_TAKES_PREFIXES = re.compile(r"(?P<prefix>.?)(?P<base>Hz|Wh|W|V|A|J|p|FLOPS)")


class Unit(NamedTuple):
    dimension: str
    """Values can be compared if this is the same. A plain number has an empty one."""
    factor: float


@lru_cache(maxsize=1024)
def unit_of(symbol: str) -> Unit:
    """A symbol that is not known, such as `°C`, is a dimension of its own."""
    amount, slash, period = re.sub(r"(?<=[bB])ps$", "/s", symbol).partition("/")
    unit = _amount(amount.strip())
    if not slash:
        return unit
    if seconds := _SECONDS.get(period.strip().lower()):
        return Unit(f"{unit.dimension}/s", unit.factor / seconds)
    return Unit(f"{unit.dimension}/{period}", unit.factor)


def _amount(symbol: str) -> Unit:
    # The times ignore letter case, so they come after `M`, a million, and `W`, a watt.
    if symbol in _MULTIPLES:
        return Unit("", _MULTIPLES[symbol])
    if (found := _TAKES_PREFIXES.fullmatch(symbol)) and found["prefix"] in _PREFIXES:
        return Unit(found["base"], _PREFIXES[found["prefix"]])
    if seconds := _SECONDS.get(symbol.lower()):
        return Unit(TIME, seconds)
    if data := _DATA.fullmatch(symbol):
        is_bytes = data["base"] == "B" or data["base"].lower().startswith("byte")
        return Unit("bytes" if is_bytes else "bits", _PREFIXES[data["prefix"].capitalize()])
    # As in `1.2K req/s`, where `B` is a billion.
    multiple, _, counted = symbol.partition(" ")
    if counted and (factor := 1e9 if multiple == "B" else _MULTIPLES.get(multiple)):
        return Unit(counted, factor)
    return Unit(symbol, 1.0)
