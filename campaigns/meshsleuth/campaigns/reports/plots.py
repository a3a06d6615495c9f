"""What a plot shows, and where on its axes. `templates/plots.svg` draws it.

Places are percentages of the plot's area, so a plot fits any width and its text keeps its size.
"""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from meshsleuth.campaigns.reports.units import Unit

type Tone = Literal["good", "bad", "warn", "fault", "accent", "plain"]
type Point = tuple[float, float | None]
"""A value of None is a gap."""

_MOST_STEPS = 4
"""Between the ticks of an axis. On a phone, more times of day would overlap."""
_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_COLUMNS = 300
"""A longer line keeps only the lowest and the highest point of each, so no spike is lost."""


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


class Line(NamedTuple):
    name: str
    """Lines of one name share an entry of the legend."""
    points: Sequence[Point]
    tone: Tone
    is_dashed: bool = False


class Band(NamedTuple):
    name: str
    low: Sequence[Point]
    high: Sequence[Point]


class Mark(NamedTuple):
    x: float
    name: str
    tone: Tone


@dataclass(frozen=True)
class LinePlot:
    title: str
    unit: Unit
    lines: Sequence[Line]
    x_title: str | None = None
    """With none, x is the time, in seconds since the epoch."""
    band: Band | None = None
    marks: Sequence[Mark] = ()
    from_zero: bool = True

    @cached_property
    def x(self) -> Axis:
        xs = [x for line in self.lines for x, y in line.points if y is not None]
        xs += [mark.x for mark in self.marks]
        low = min(xs, default=0)
        high = max([*xs, low + 1])
        step = _round_step(high - low)
        if self.x_title is None:
            fitting = (s for s in _CLOCK_STEPS_S if s * _MOST_STEPS >= high - low)
            step = next(fitting, 86400 * math.ceil((high - low) / 86400 / _MOST_STEPS))
        ticks = (n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1))
        spell = _clock if self.x_title is None else _decimal
        return Axis(low, high, [(tick, spell(tick, step)) for tick in ticks])

    @cached_property
    def y(self) -> Axis:
        """The band has no say: a wide one would flatten the lines, so it is cut off."""
        ys = [y for line in self.lines for _, y in line.points if y is not None]
        return _value_axis([*ys, 0] if self.from_zero or not ys else ys, self.unit)

    @property
    def legend(self) -> list[Line]:
        return list({line.name: line for line in self.lines}.values())

    def path(self, line: Line) -> str:
        # The first point comes twice, so that one between two gaps shows as a dot.
        return "".join(f"M{_joined([run[0], *run])}" for run in self._runs(line.points))

    def outline(self, band: Band) -> str:
        edges = zip(self._runs(band.low), self._runs(band.high), strict=True)
        return "".join(f"M{_joined([*low, *reversed(high)])}Z" for low, high in edges)

    def _runs(self, points: Sequence[Point]) -> Iterator[list[tuple[float, float]]]:
        for _, run in groupby(points, key=lambda point: point[1] is None):
            placed = [(self.x.place(x), 100 - self.y.place(y)) for x, y in run if y is not None]
            columns = groupby(placed, key=lambda point: int(point[0] * _COLUMNS / 100))
            if kept := [point for _, column in columns for point in _extremes(column)]:
                yield kept


class Bar(NamedTuple):
    name: str
    values: Sequence[float]
    """One value makes a bar. Several make a box from quartile to quartile, with whiskers."""
    tone: Tone

    @property
    def quartiles(self) -> list[float]:
        return statistics.quantiles(self.values, method="inclusive")

    @property
    def median(self) -> float:
        return statistics.median(self.values)


@dataclass(frozen=True)
class BarPlot:
    title: str
    unit: Unit
    bars: Sequence[Bar]

    @cached_property
    def x(self) -> Axis:
        return _value_axis([0, *(value for bar in self.bars for value in bar.values)], self.unit)


type Plot = LinePlot | BarPlot


def _value_axis(values: Sequence[float], unit: Unit) -> Axis:
    """Widen the values' range to round numbers of the unit."""
    low, high = min(values) / unit.size, max(values) / unit.size
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-12):
        high = low + max(1, abs(low) / 100)
    step = _round_step(high - low)
    steps = range(math.floor(low / step), math.ceil(high / step) + 1)
    ticks = [(n * step * unit.size, _decimal(n * step, step)) for n in steps]
    return Axis(ticks[0][0], ticks[-1][0], ticks)


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / _MOST_STEPS))
    return next((n * power for n in (1, 2, 5) if n * power * _MOST_STEPS >= span), 10 * power)


def _decimal(value: float, step: float) -> str:
    if abs(value) >= 1e6 or step < 1e-4:
        return f"{value:.4g}".replace("e+0", "e").replace("e-0", "e-")
    return f"{value:,.{max(0, -math.floor(math.log10(step)))}f}"


def _clock(time_s: float, step_s: float) -> str:
    form = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < 86400 else "%m-%d"
    return datetime.fromtimestamp(time_s, UTC).strftime(form)


def _extremes(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    by_height = sorted(points, key=lambda point: point[1])
    return sorted({by_height[0], by_height[-1]})


def _joined(points: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:g},{y:.4g}" for x, y in points)
