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
    "unattached_exceptions": "logged exceptions belong to no one request (`errors` lists them)",
    "missing_parents": "spans lack their parent",
    "duplicate_spans": "spans came twice",
    "cycles": "cycles of spans were cut",
    "skewed_spans": "spans show a skewed clock",
    "unreadable_spans": "spans were unreadable",
    "unreadable_lines": "lines were cut off or unreadable",
}

_WELL_COVERED = 0.9


@contextmanager
def live_ranking(flags: str = "", *, as_json: bool = False) -> Iterator[Callable[[Ranking], None]]:
    """Redraw in place on a terminal. Elsewhere, print a line for each change."""
    from rich.live import Live

    if as_json:
        yield lambda ranking: terminal.print_model(ranking, one_line=True)
    elif terminal.console().is_terminal:
        with Live(console=terminal.console(), auto_refresh=False, transient=True) as live:
            yield lambda ranking: live.update(render(ranking, flags), refresh=True)
    else:
        last = [""]

        def show(ranking: Ranking) -> None:
            if ranking.summary != last[0]:
                last[0] = ranking.summary
                terminal.print_result(f"{ranking.status}: {ranking.summary}")

        yield show


def render(ranking: Ranking, flags: str = "", command: str = "meshsleuth show") -> RenderableType:
    """An example's id stands between the `command` and the `flags` that find its stack."""
    from rich.console import Group

    headline = f"{ranking.status}: {ranking.summary}"
    parts: list[RenderableType] = [terminal.text(headline, _STYLES[ranking.status])]
    if entries := ranking.ranking:
        by_instance = ranking.by == "instance"
        rows = [
            (
                *(e.rank, e.service, e.instance if by_instance else _operations(e)),
                *(f"{e.score:.3f}", f"{e.ochiai:.3f}", e.failed, e.passed),
                _finding(e),
            )
            for e in entries
        ]
        part = "instance" if by_instance else "operation"
        headings = ["#>", "service", part, "score>", "ochiai>", "failed>", "passed>", "finding"]
        parts += ["", terminal.table(headings, rows)]
    # By instance, the replicas of one finding share its story.
    stories = {entry.why: entry for entry in reversed(entries[:_EXPLAINED]) if entry.score}
    for entry in reversed(stories.values()):
        parts += ["", *_story(entry, command, flags)]
    if doubts := _doubts(ranking):
        parts += ["", terminal.text(f"Note: {'; '.join(doubts)}.", "yellow")]
    return Group(*parts)


def _story(entry: Entry, command: str, flags: str) -> list[RenderableType]:
    from rich.padding import Padding
    from rich.table import Table

    lines = Table.grid(padding=(0, 1))
    lines.add_column(style="bold", no_wrap=True)
    lines.add_column(overflow="fold")
    if entry.since:
        until = f", until {entry.until:%H:%M:%S}" if entry.until else ""
        lines.add_row("Since:", terminal.moment(entry.since) + until)
    for fact in entry.evidence:
        count = f"  ({fact.count:,}x)" if fact.count and fact.kind != "resource" else ""
        lines.add_row(f"{fact.kind.capitalize()}:", terminal.text(fact.text + count))
    if entry.doubt:
        lines.add_row("Unsure:", terminal.text(entry.doubt))
    story: list[RenderableType] = [
        terminal.text(f"{entry.rank}. {entry.why}"),
        Padding.indent(lines, 3),
    ]
    if entry.examples:
        story.append(terminal.text(f"   Example: {command} {entry.examples[0]}{flags}"))
    return story


def _operations(entry: Entry) -> str | None:
    more = f" and {len(entry.operations)} more" if entry.operations else ""
    return entry.operation and entry.operation + more


def _finding(entry: Entry) -> str:
    notes: list[str] = [entry.role] if entry.role in ("bystander", "hint") else []
    notes += ["ended"] * bool(entry.until) + ["unsure"] * bool(entry.doubt)
    return (entry.symptom or "").replace("_", " ") + (f" ({', '.join(notes)})" if notes else "")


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
