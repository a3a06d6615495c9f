"""What a command reports, as blocks of plain text and numbers that every format is made from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from meshsleuth.campaigns.reports.plots import Plot, Tone


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = "plain"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Conclusion:
    """The first block of a report."""

    status: Badge
    text: str
    figures: Mapping[str, str] = field(default_factory=dict)
    """Only a page shows them."""


@dataclass(frozen=True)
class Section:
    """A card of a page. Inside another section, an item of its list."""

    title: str
    blocks: Sequence["Block"]
    badges: Sequence[Badge] = ()


@dataclass(frozen=True)
class Folded:
    """The quiet part of a result. A terminal shows only the summary."""

    summary: str
    blocks: Sequence["Block"]


type Cell = str | Badge | None


@dataclass(frozen=True)
class Table:
    """A heading that ends in '>' is that of a column of numbers."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.headings)) if any(row[n] for row in self.rows)]
        return Table([self.headings[n] for n in kept], [[r[n] for n in kept] for r in self.rows])


class Fact(NamedTuple):
    label: str
    text: str
    is_code: bool = False
    note: str = ""


@dataclass(frozen=True)
class Facts:
    items: Sequence[Fact]


@dataclass(frozen=True)
class Command:
    label: str
    line: str


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Plots:
    """Only pages and pictures show them."""

    items: Sequence[Plot]


class GridCell(NamedTuple):
    badge: Badge
    hint: str


@dataclass(frozen=True)
class Grid:
    corner: str
    columns: Sequence[str]
    rows: Mapping[str, Mapping[str, GridCell]]
    legend: Sequence[GridCell]
    as_table: Table
    """For text, which has no room for forty columns."""


class CallRow(NamedTuple):
    depth: int
    name: str
    badges: Sequence[Badge]
    took: str
    facts: Sequence[Fact]
    start: float
    length: float
    """Both are shares of the transaction's time."""
    tone: Tone


@dataclass(frozen=True)
class CallTree:
    rows: Sequence[CallRow]


type Block = (
    Conclusion | Section | Folded | Table | Facts | Command | Notice | Plots | Grid | CallTree | str
)
type Outcome = Literal["passed", "failed", "error", "skipped"]
"""`error` is a case that could not be decided, and `skipped` an accepted finding."""


@dataclass(frozen=True)
class Case:
    """One test case of a JUnit report. A case that passed shows no `kind` and no `message`."""

    name: str
    outcome: Outcome
    kind: str = ""
    message: str = ""
    details: Sequence[Block] = ()
    seconds: float = 0.0


@dataclass(frozen=True)
class Report:
    name: str
    started_at: datetime
    blocks: Sequence[Block]
    """For HTML, Markdown and the terminal."""
    cases: Sequence[Case]
    """For JUnit."""
    data: object
    """For JSON: what the command prints with `--json`."""
    context: Sequence[str | None] = ()
    """Which stack and which time it is about, for a reader who did not run the command."""


def nested(blocks: Sequence[Block]) -> Iterator[Block]:
    """Yield each block, and then those inside it."""
    for block in blocks:
        yield block
        if isinstance(block, Section | Folded):
            yield from nested(block.blocks)
