"""Go's panics, as the runtime, `net/http` and Gin print them."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.base import Frame, Thrown, top_frame

_PANIC = re.compile(r"\b(?:panic(?: serving \S+| recovered)?|fatal error): ?(.*)")
_STACK = re.compile(r"goroutine \d+ .*\[running[^\]]*\]:|/\S+\.go:\d+ \(0x\w+\)")
_PLACE = re.compile(r"(\t?)(\S+\.(?:go|s)):(\d+)(?: .*)?")
_FUNCTION = re.compile(r"(?:created by )?(\S+?)(?:\([^()]*\)| in goroutine \d+)?")
_GIN_FUNCTION = re.compile(r"\t(\S+):")
_LIBRARY = re.compile(r"/pkg/mod/|/vendor/|@v\d|/go[\d.-]*/src/[a-z]+/|^(?:runtime|net)/")
_MAX_LINES_TO_STACK = 24


def read(lines: Sequence[str], at: int) -> Thrown | None:
    text = lines[at]
    if ("panic" not in text and "fatal error" not in text) or not (panic := _PANIC.search(text)):
        return None
    for start in range(at + 1, min(len(lines), at + _MAX_LINES_TO_STACK)):
        if _STACK.fullmatch(lines[start]):
            # Gin prints the request first, and the cause last.
            cause = panic[1] or next(filter(None, reversed(lines[at + 1 : start])), "")
            frames, end = _frames(lines, start)
            return Thrown("panic", cause, top_frame(frames), end)
    return None


def _frames(lines: Sequence[str], start: int) -> tuple[list[Frame], int]:
    """A frame takes two lines. The runtime puts the function first, and Gin the file."""
    frames: list[Frame] = []
    end = start + 1
    for at in range(start, len(lines)):
        if place := _PLACE.fullmatch(lines[at]):
            if place[1]:
                named, end = _FUNCTION.fullmatch(lines[at - 1]), at + 1
            else:
                named = _GIN_FUNCTION.match("".join(lines[at + 1 : at + 2]))
                end = at + 1 + bool(named)
            function = named[1].rpartition("/")[2] if named else None
            if function == "panic":
                frames.clear()  # Those so far are of the code that recovered.
            else:
                frames.append(Frame(place[2], place[3], function, bool(_LIBRARY.search(place[2]))))
        elif at > end:
            break
    return frames, end
