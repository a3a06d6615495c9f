"""`-o` for the commands that can also write their plots alone, as a picture."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.output.reports import formats_of

if TYPE_CHECKING:
    from meshsleuth.campaigns.reports import Format

PlotFile = Annotated[
    list[Path] | None,
    typer.Option(
        "-o",
        "--output",
        help="Write a report, as .html, .md, .xml (JUnit) or .json, or only its plots as .svg.",
    ),
]


def check(paths: Sequence[Path] | None, inputs: Iterable[str | Path] = ()) -> dict[Path, "Format"]:
    return formats_of(paths, inputs, with_picture=True)
