"""Fold a transaction's repeated calls, so that an N+1 of 200 queries takes one line.

Two calls are alike if they and all calls below them have the same names and results. Their times,
replicas and links may differ. Nothing here recurses, since a tree may be thousands of calls deep.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from meshsleuth.contracts.api.transactions import CallView

_LONGEST_LOOP = 8
"""How many different calls one turn of a loop may make."""


class Row(NamedTuple):
    calls: list[CallView]
    """They are all alike."""
    depth: int
    is_last: bool
    """Among the rows of its parent."""


def folded(calls: Sequence[CallView]) -> Iterator[Row]:
    """Take calls, each before those that it caused, and yield rows in that order too."""
    children: dict[str, list[CallView]] = {call.id: [] for call in calls}
    heads: list[CallView] = []
    for call in calls:
        children.get(call.parent or "", heads).append(call)
    numbers: dict[Hashable, int] = {}
    shapes: dict[str, int] = {}
    for call in reversed(calls):
        below = tuple(shapes[child.id] for child in children[call.id])
        shapes[call.id] = numbers.setdefault((_essence(call), below), len(numbers))

    def rows_of(siblings: list[Sequence[CallView]], depth: int) -> list[Row]:
        runs = _runs([shapes[alike[0].id] for alike in siblings])
        groups = [[*chain.from_iterable(siblings[place] for place in run)] for run in runs]
        return [Row(group, depth, group is groups[-1]) for group in reversed(groups)]

    pending = rows_of([[head] for head in heads], 0)
    while pending:
        yield (row := pending.pop())
        below_each = (children[call.id] for call in row.calls)
        pending += rows_of(list(zip(*below_each, strict=True)), row.depth + 1)


def _essence(call: CallView) -> Hashable:
    names = call.service, call.operation, call.statement
    result = call.status, call.grpc_status, call.error_code, call.phase, call.reason
    return names, result, call.exception, call.frame, call.origin, tuple(call.faults)


def _runs(shapes: list[int]) -> Iterator[range]:
    """Yield the places that share a row. A loop such as A B A B A B gives two rows."""
    start = 0
    while start < len(shapes):
        loops = ((size, _turns(shapes, start, size)) for size in range(1, _LONGEST_LOOP + 1))
        size, turns = max(loops, key=lambda loop: loop[0] * loop[1] if loop[1] > 1 else 0)
        end = start + size * turns
        yield from (range(first, end, size) for first in range(start, start + size))
        start = end


def _turns(shapes: list[int], start: int, size: int) -> int:
    turn, end = shapes[start : start + size], start + size
    while shapes[end : end + size] == turn:
        end += size
    return (end - start) // size
