"""Python's tracebacks, which give the frames first and name the exception last.

Of a chain, we take the first exception that passed through the application's own code. Earlier
ones are a library's internals, and later ones only wrap it.
"""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.base import Frame, Thrown, top_frame

_START = "Traceback (most recent call last):"
_FRAME = re.compile(r' +File "(.+?)", line (\d+)(?:, in (.+))?')
_END = re.compile(r"([A-Za-z_][\w.<>]*+)(?:: ?(.*))?")
_LEVEL = re.compile(r"DEBUG|INFO|WARNING|ERROR|CRITICAL")
_CHAIN = ("During handling of the above", "The above exception was")
_GROUP_MARGIN = re.compile(r"^ +[|+] ?")
_LIBRARY = re.compile(
    r"(?:site|dist)-packages|[/\\]lib(?:64)?[/\\]python\d|^<frozen |\.p(?:yx|xi|xd)$"
)
"""Cython's frames, as in asyncpg or uvloop, have the path that they were compiled from."""
_MAX_OTHER_LINES = 12
"""Among the frames, from other threads. Or after them, as the rest of a long message."""


def read(lines: Sequence[str], at: int) -> Thrown | None:
    if not lines[at].endswith(_START):
        return None
    chain = [_traceback(lines, at)]
    while (following := _next_in_chain(lines, chain[-1].end)) is not None:
        chain.append(_traceback(lines, following))
    whole = [one for one in chain if one.is_whole] or chain
    own = (one for one in whole if one.frame and not one.frame.is_library)
    return next(own, whole[-1])._replace(end=chain[-1].end)


def _traceback(lines: Sequence[str], start: int) -> Thrown:
    frames: list[Frame] = []
    others = 0
    for at in range(start + 1, len(lines)):
        text = _GROUP_MARGIN.sub("", lines[at])
        if frame := _FRAME.fullmatch(text):
            frames.append(Frame(frame[1], frame[2], frame[3], bool(_LIBRARY.search(frame[1]))))
        elif (end := _END.fullmatch(text)) and not _LEVEL.fullmatch(end[1]):
            at += 1
            while at < len(lines) and _GROUP_MARGIN.match(lines[at]):
                at += 1
            return Thrown(end[1], end[2] or "", top_frame(reversed(frames)), at)
        elif text.endswith(_START) or (others := others + (text[:1] != " ")) > _MAX_OTHER_LINES:
            return Thrown(None, "", None, at, is_whole=False)
    return Thrown(None, "", None, len(lines), is_whole=False)


def _next_in_chain(lines: Sequence[str], end: int) -> int | None:
    for at in range(end, min(len(lines), end + _MAX_OTHER_LINES)):
        if lines[at].endswith(_START):
            return at if any(line.startswith(_CHAIN) for line in lines[end:at]) else None
    return None
