"""The layout that Java, Node and .NET share: the exception, and then a line `at ...` per frame."""

import re
from collections.abc import Callable, Sequence

from meshsleuth.contracts.logs.languages.base import Frame, Thrown, top_frame
from meshsleuth.contracts.logs.levels import level_in

_AT = re.compile(r"\s+at \S")
_THROWN = re.compile(
    r"(?<![\w.$+])([\w.$+]{0,200}(?:Error|Exception|Throwable))\b(?! in thread)"
    r"(?: \[\w+\]| \(\w+\))?:? ?(.*)"
)
_CAUSE = re.compile(r"\s*(?:Caused by:|Suppressed:|\[cause\]:|--->)")
_FILLER = re.compile(r"\s+\.\.\. \d+ |\s*--- End of ")
_MAX_MESSAGE_LINES = 20
_MAX_LINES_BETWEEN_FRAMES = 4


def read_frames(
    lines: Sequence[str], at: int, frame_in: Callable[[str], Frame | None]
) -> Thrown | None:
    """Warnings and thread dumps have frames too, and name no exception."""
    if not (named := _named_in(lines[at])) or (first := _first_frame(lines, at)) is None:
        return None
    if not frame_in(lines[first]):
        return None
    end = _end_of_frames(lines, first)
    frame = top_frame(filter(None, map(frame_in, lines[first:end])))
    # Some clients, such as Prisma, begin their message on the next line.
    message = named[2] or next(filter(None, lines[at + 1 : first]), "").strip()
    return Thrown(named[1], message, frame, end)


def _named_in(line: str) -> re.Match[str] | None:
    if "Error" not in line and "Exception" not in line and "Throwable" not in line:
        return None
    return None if _AT.match(line) or _CAUSE.match(line) else _THROWN.search(line)


def _first_frame(lines: Sequence[str], head: int) -> int | None:
    for at in range(head + 1, min(len(lines), head + _MAX_MESSAGE_LINES)):
        if _AT.match(lines[at]):
            return at
        if _named_in(lines[at]) or (level_in(lines[at]) and lines[at][:1] != " "):
            break
    return None


def _end_of_frames(lines: Sequence[str], first: int) -> int:
    end = first + 1
    for at in range(end, len(lines)):
        if _AT.match(lines[at]) or _CAUSE.match(lines[at]) or _FILLER.match(lines[at]):
            end = at + 1
        elif at - end >= _MAX_LINES_BETWEEN_FRAMES or _named_in(lines[at]) or level_in(lines[at]):
            break
    return end
