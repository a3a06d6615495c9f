"""Print groups of exceptions and error lines. A message may be long, so there is no table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from meshsleuth.cli.output import terminal
from meshsleuth.common.wording import counted

if TYPE_CHECKING:
    from meshsleuth.contracts.api.errors import ErrorGroup, Errors


def print_errors(errors: Errors, service: str | None, flags: str) -> None:
    when = terminal.between(errors.start, errors.end)
    if not errors.items:
        who = service or "No service"
        what = "has logged no exception and no" if service else "has logged an exception or an"
        terminal.print_result(f"{who} {what} error line {when}.")
        return
    totals = f"{counted(errors.count, 'error')} of {counted(errors.groups, 'kind')}"
    lines = [(f"{totals} {when}.", "bold")]
    width = len(f"{errors.items[0].count:,}")
    for group in errors.items:
        error = ": ".join(filter(None, (group.type, group.message)))
        lines += [("", ""), (f"{group.count:>{width},}x  {group.service}  {error}", "bold red")]
        lines += [(f"{'':{width}}   {detail}", "") for detail in _details(group, flags)]
    if hidden := errors.groups - len(errors.items):
        note = f"Not shown: {counted(hidden, 'rarer kind')}. Use --limit or --service."
        lines += [("", ""), (note, "yellow")]
    terminal.print_lines(terminal.text(*line) for line in lines)


def _details(group: ErrorGroup, flags: str) -> Iterator[str]:
    if group.frame:
        yield f"at {group.frame}"
    places = f", in {terminal.some_of(group.instances)}" if group.instances else ""
    yield f"{terminal.between(group.first_seen, group.last_seen)}{places}"
    if group.operations:
        yield f"during {terminal.some_of(group.operations)}"
    if group.examples:
        yield f"example: meshsleuth show {group.examples[0]}{flags}"
