"""Print a ranking."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from meshsleuth.cli.output import terminal
from meshsleuth.common.percentages import percent

if TYPE_CHECKING:
    from rich.console import RenderableType

    from meshsleuth.contracts.api.ranking import Entry, Ranking

_STYLES = {"suspects": "bold red", "healthy": "bold green", "no_data": "bold yellow"}

_EXPLAINED = 3

_DOUBTS = {
    "dropped_records": "records were dropped",
    "late_records": "records came too late",
    "unreadable_batches": "batches were unreadable",
    "skipped_checks": "checks could not run",
    "unattached_exceptions": "logged exceptions could not be tied to a request",
    "missing_parents": "spans lack their parent",
    "duplicate_spans": "spans came twice",
    "cycles": "cycles of spans were cut",
    "skewed_spans": "spans show a skewed clock",
    "unreadable_spans": "spans were unreadable",
    "unreadable_lines": "lines were cut off or unreadable",
}

_WELL_COVERED = 0.9


@contextmanager
def live_ranking(*, as_json: bool = False) -> Iterator[Callable[[Ranking], None]]:
    """Redraw in place on a terminal. Elsewhere, print a line for each change."""
    from rich.live import Live

    if as_json:
        yield lambda ranking: terminal.print_model(ranking, one_line=True)
    elif terminal.console().is_terminal:
        with Live(console=terminal.console(), auto_refresh=False, transient=True) as live:
            yield lambda ranking: live.update(render(ranking), refresh=True)
    else:
        last = [""]

        def show(ranking: Ranking) -> None:
            if ranking.summary != last[0]:
                last[0] = ranking.summary
                terminal.print_result(f"{ranking.status}: {ranking.summary}")

        yield show


def render(ranking: Ranking, example_prefix: str = "/api/v1/transactions/") -> RenderableType:
    from rich.console import Group

    headline = f"{ranking.status}: {ranking.summary}"
    parts: list[RenderableType] = [terminal.text(headline, _STYLES[ranking.status])]
    if entries := ranking.ranking:
        rows = [
            (
                *(e.rank, e.service, e.operation),
                *(f"{e.score:.3f}", f"{e.ochiai:.3f}", e.failed, e.passed),
                _finding(e),
            )
            for e in entries
        ]
        headings = ["#>", "service", "operation", "score>", "ochiai>", "failed>", "passed>"]
        parts += ["", terminal.table([*headings, "finding"], rows)]
    for entry in (entry for entry in entries[:_EXPLAINED] if entry.score):
        parts += ["", terminal.text(f"{entry.rank}. {entry.why}")]
        if entry.examples:
            parts.append(terminal.text(f"   Example: {example_prefix}{entry.examples[0]}"))
    if doubts := _doubts(ranking):
        parts += ["", terminal.text(f"Note: {'; '.join(doubts)}.", "yellow")]
    return Group(*parts)


def _finding(entry: Entry) -> str:
    role = "" if entry.role in (None, "culprit") else f" ({entry.role})"
    return f"{entry.symptom or ''}{role}".replace("_", " ")


def _doubts(ranking: Ranking) -> list[str]:
    quality, totals = ranking.quality, ranking.transactions
    doubts = [f"{n:,} {words}" for name, words in _DOUBTS.items() if (n := getattr(quality, name))]
    if totals.masked:
        doubts.append(
            f"{totals.masked:,} transactions failed inside, but their users got a good answer"
        )
    if totals.incomplete:
        doubts.append(f"{totals.incomplete:,} transactions are incomplete")
    if quality.inferred_link_share:
        doubts.append(
            f"{percent(quality.inferred_link_share)} of calls were tied to their request by a guess"
        )
    if (coverage := ranking.baseline.coverage) is not None and coverage < _WELL_COVERED:
        doubts.append(
            f"{percent(1 - coverage)} of calls are of operations whose usual time is not known yet"
        )
    if quality.unmatched_checks and ranking.status != "healthy":
        doubts.append(f"the checks on {', '.join(quality.unmatched_checks)} have matched no call")
    if quality.silent_services:
        doubts.append(f"the sidecar of {', '.join(quality.silent_services)} has stopped reporting")
    return doubts
