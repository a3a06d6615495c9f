"""Stack traces of Node, and of other runtimes with V8's layout."""

import re
from collections.abc import Sequence

from meshsleuth.contracts.logs.languages.at_frames import read_frames
from meshsleuth.contracts.logs.languages.base import Frame, Thrown

_FRAME = re.compile(
    r"\s+at (?:async )?(?:([^(]{1,200}) \()?"
    r"(?:(.{1,500}?):(\d+):\d+\)?|(?:<anonymous>|native|index \d+)\)?)(?: \{)?"
)
_LIBRARY = re.compile(r"node_modules|^(?:node:|internal/|ext:)")


def read(lines: Sequence[str], at: int) -> Thrown | None:
    return read_frames(lines, at, _frame_in)


def _frame_in(line: str) -> Frame | None:
    if not (found := _FRAME.fullmatch(line)):
        return None
    function, path, number = found.groups()
    return Frame(path or "", number, function, not path or bool(_LIBRARY.search(path)))
