"""Print a transaction as a tree of calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from meshsleuth.cli.output import terminal
from meshsleuth.common.wording import counted
from meshsleuth.contracts.api.call_folding import folded

if TYPE_CHECKING:
    from rich.text import Text

    from meshsleuth.contracts.api.transactions import CallView, TransactionView

_VERDICTS = {
    "pass": ("passed", "bold green"),
    "fail": ("failed", "bold red"),
    "incomplete": ("is incomplete, since some of its records are missing", "bold yellow"),
}
_MAX_INDENT = 16
"""Deeper calls give their depth as a number, so that their lines stay on the screen."""
_LINES, _ASCII_LINES = ("├─ ", "└─ ", "│  "), ("|- ", "`- ", "|  ")
_BLANK = "   "


def print_transaction(transaction: TransactionView) -> None:
    terminal.print_lines([*_summary(transaction), terminal.text(""), *_tree(transaction.calls)])


def _summary(transaction: TransactionView) -> Iterator[Text]:
    verdict, style = _VERDICTS[transaction.verdict]
    if transaction.masked:
        verdict = "failed inside, but its user got a good answer"
    kind = "Background transaction" if transaction.background else "Transaction"
    yield terminal.text(f"{kind} {transaction.id} {verdict}.", style)
    calls = counted(len(transaction.calls), "call")
    facts = f"It has {calls}, and ended at {terminal.moment(transaction.time)}."
    if origins := {f"{c.service} {c.operation}": None for c in transaction.calls if c.origin}:
        facts += f" The failure starts at {terminal.some_of(list(origins))}."
    yield terminal.text(facts)


def _tree(calls: Sequence[CallView]) -> Iterator[Text]:
    fork, corner, upright = _ASCII_LINES if terminal.console().options.ascii_only else _LINES
    parents = {call.parent for call in calls}
    margins: list[str] = []
    for alike, depth, is_last in folded(calls):
        call = alike[0]
        del margins[max(0, min(depth, _MAX_INDENT) - 1) :]
        branch = "".join(margins) + (corner if is_last else fork) if depth else ""
        if depth > _MAX_INDENT:
            branch += f"[depth {depth}] "
        line = terminal.text(branch, "dim")
        for words, style in _headline(alike, is_head=not depth):
            line.append(terminal.text(words, f"not dim {style}"))
        yield line
        if depth:
            margins.append(_BLANK if is_last else upright)
        margin = "".join(margins) + (upright if call.id in parents else _BLANK)
        yield from (terminal.text(f"{margin} {detail}") for detail in _details(call))


def _headline(alike: list[CallView], *, is_head: bool) -> Iterator[tuple[str, str]]:
    call = alike[0]
    if len(alike) > 1:
        yield f"{len(alike):,}x ", "bold yellow"
    yield f"{call.service} {call.operation}", "bold"
    if instances := sorted({one.instance for one in alike if one.instance}):
        yield f"  on {terminal.some_of(instances)}", ""
    yield f"  {_time(alike)}", ""
    if result := _result(call):
        yield f"  {result}", "red" if call.phase else ""
    if guesses := sum(one.link == "inferred" and one.parent is not None for one in alike):
        words = "guessed link" if len(alike) == 1 else counted(guesses, "guessed link")
        yield f"  ({words})", "yellow"
    if is_head and call.parent:
        yield "  (its caller's record is missing)", "yellow"
    if call.origin:
        yield "  <- the failure starts here", "bold red"


def _time(alike: list[CallView]) -> str:
    times_ms = [call.duration_ms for call in alike if call.duration_ms is not None]
    if not times_ms:
        return "time unknown"
    total = f"{terminal.number(sum(times_ms))} ms"
    if len(alike) == 1:
        return total
    return f"{total} in all, the longest {terminal.number(max(times_ms))} ms"


def _result(call: CallView) -> str:
    status = None if call.status is None or call.grpc_status is not None else str(call.status)
    words = [f"status {status}"] if status else []
    if call.error_code and call.error_code != status:
        words.append(f"error {call.error_code}")
    return ", ".join([*words, "failed"] if call.phase else words)


def _details(call: CallView) -> Iterator[str]:
    if call.statement:
        yield f"statement: {call.statement}"
    if call.reason not in (None, call.exception, f"status {call.status}"):
        yield f"reason: {call.reason}"
    if call.exception:
        yield f"exception: {call.exception}"
    if call.frame:
        yield f"at {call.frame}"
    if call.faults:
        yield f"injected: {', '.join(call.faults)}"
