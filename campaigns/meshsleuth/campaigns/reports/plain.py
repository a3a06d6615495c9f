"""Flatten a report's blocks for the formats that have only lines and tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    CallTree,
    Command,
    Conclusion,
    Fact,
    Facts,
    Folded,
    Grid,
    Notice,
    Plots,
    Section,
    Table,
)

_MAX_INDENT = 16


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


type PlainBlock = Conclusion | Heading | Table | Command | Notice | Folded | str


def flattened(blocks: Iterable[Block], *, unfold: bool, level: int = 2) -> Iterator[PlainBlock]:
    """A `Folded` stands for its summary. With `unfold`, its blocks follow."""
    for block in blocks:
        match block:
            case Section():
                if inner := list(flattened(block.blocks, unfold=unfold, level=level + 1)):
                    yield Heading(level, _with_badges(block.title, block.badges))
                    yield from inner
            case Folded():
                yield block
                if unfold:
                    yield from flattened(block.blocks, unfold=unfold, level=level)
            case Facts():
                yield from map(_line, block.items)
            case Grid():
                yield block.as_table
            case CallTree():
                yield _table_of(block)
            case Plots():
                pass
            case _:
                yield block


def cells_of(table: Table) -> list[list[str]]:
    """The headings, and then each row."""
    rows = (["-" if cell is None else str(cell) for cell in row] for row in table.rows)
    return [[heading.rstrip(">") for heading in table.headings], *rows]


def _with_badges(title: str, badges: Iterable[Badge]) -> str:
    words = ", ".join(map(str, badges))
    return f"{title}: {words}" if words else title


def _line(fact: Fact) -> str:
    return f"{fact.label}: {fact.text}{f' ({fact.note})' if fact.note else ''}"


def _table_of(tree: CallTree) -> Table:
    rows = [
        [
            "· " * min(row.depth, _MAX_INDENT) + _with_badges(row.name, row.badges),
            row.took,
            "; ".join(map(_line, row.facts)) or None,
        ]
        for row in tree.rows
    ]
    return Table(["call", "time>", "details"], rows)
