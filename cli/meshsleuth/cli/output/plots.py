"""Small line and box plots as SVG, alone or in a page."""

import statistics
import textwrap
from collections.abc import Callable, Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError

PlotFile = Annotated[
    Path | None, typer.Option("-o", "--output", help="Write a plot, as .svg or .html.")
]
type Values = Sequence[float | None]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 560, 280, 90, 540, 56, 240
_CHARACTER_WIDTH, _LINE_HEIGHT = 8, 20
_STROKES = (("#b2182b", "none"), ("#2166ac", "6 3"), ("#4d4d4d", "2 3"))


def check(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".svg", ".html"):
        raise UserError(f"-o: plots are SVG. Name the file {path.stem}.svg or {path.stem}.html.")


def write(path: Path, panels: Sequence[str], heading: str = "") -> None:
    width = _WIDTH * (1 + (len(panels) > 1))
    words = textwrap.wrap(heading, width // _CHARACTER_WIDTH)
    top = _LINE_HEIGHT * (len(words) + bool(words))
    height = top + _HEIGHT * max(1, -(-len(panels) // 2))
    placed = "".join(
        _text(20, _LINE_HEIGHT * n, line, 'font-size="14"') for n, line in enumerate(words, 1)
    )
    placed += "".join(
        f'<g transform="translate({n % 2 * _WIDTH} {top + n // 2 * _HEIGHT})">{panel}</g>'
        for n, panel in enumerate(panels or [_text(20, 30, "There is too little data to plot.")])
    )
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-size="12" '
        f'font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>{placed}</svg>'
    )
    page = f'<!doctype html><meta charset="utf-8"><title>meshsleuth</title>{svg}'
    terminal.write_file(path, page if path.suffix.lower() == ".html" else svg)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(terminal.text(words).plain)}</text>'


def _line(points: Sequence[tuple[float, float]], style: str, shape: str = "polyline") -> str:
    return f'<{shape} points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in points)}" {style}/>'


def _frame(title: str, series: Sequence[Values]) -> tuple[str, Callable[[float], float]]:
    known = [value for values in series for value in values if value is not None] or [0]
    low, span = min(known), max(known) - min(known) or 1

    def y_of(value: float) -> float:
        return _BOTTOM - (value - low) / span * (_BOTTOM - _TOP)

    frame = _text(_LEFT, 22, title, 'font-weight="bold" font-size="14"')
    for tick in (low, low + span / 2, low + span):
        frame += _line([(_LEFT, y_of(tick)), (_RIGHT, y_of(tick))], 'stroke="#ddd"')
        frame += _text(_LEFT - 6, y_of(tick) + 4, terminal.number(tick), 'text-anchor="end"')
    return frame, y_of


def lines(
    title: str,
    series: Sequence[tuple[str, Values]],
    axis: str,
    band: tuple[Values, Values] = ((), ()),
    mark: int | None = None,
) -> str:
    panel, y_of = _frame(title, [*(values for _, values in series), *band])
    step = (_RIGHT - _LEFT) / max(1, *(len(values) - 1 for _, values in series))

    def stretches(values: Values) -> list[list[tuple[float, float]]]:
        points = [None if v is None else (_LEFT + n * step, y_of(v)) for n, v in enumerate(values)]
        return [[p for p in run if p] for known, run in groupby(points, key=bool) if known]

    for low, high in zip(*map(stretches, band), strict=True):
        panel += _line([*low, *reversed(high)], 'fill="#d1e5f0"', "polygon")
    if mark is not None:
        panel += _line([(_LEFT + mark * step, y) for y in (_TOP, _BOTTOM)], 'stroke="#777"')
    for number, (name, values) in enumerate(series):
        colour, dashes = _STROKES[min(number, len(_STROKES) - 1)]
        style = f'fill="none" stroke="{colour}" stroke-width="1.5" stroke-dasharray="{dashes}"'
        x = _LEFT + 150 * number
        panel += _line([(x, 38), (x + 24, 38)], style) + _text(x + 30, 42, name[:18])
        panel += "".join(_line(points, style) for points in stretches(values))
    return panel + _text((_LEFT + _RIGHT) / 2, _BOTTOM + 20, axis, 'text-anchor="middle"')


def boxes(title: str, groups: Sequence[tuple[str, Sequence[float]]]) -> str:
    panel, y_of = _frame(title, [values for _, values in groups])
    for number, (name, values) in enumerate(groups):
        x = _LEFT + (number + 0.5) * (_RIGHT - _LEFT) / len(groups)
        low, middle, high = map(y_of, statistics.quantiles(values, method="inclusive"))
        panel += _line([(x, y_of(min(values))), (x, y_of(max(values)))], 'stroke="#333"')
        corners = [(x - 30, low), (x + 30, low), (x + 30, high), (x - 30, high)]
        panel += _line(corners, 'fill="#d1e5f0" stroke="#333"', "polygon")
        panel += _line([(x - 30, middle), (x + 30, middle)], 'stroke="#333" stroke-width="2"')
        panel += _text(x, _BOTTOM + 20, name[:24], 'text-anchor="middle"')
    return panel
