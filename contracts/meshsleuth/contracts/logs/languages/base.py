"""What a language's reader returns."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_FOLDERS = re.compile(r".*[/\\]")


class Frame(NamedTuple):
    path: str
    line: str | None
    function: str | None
    is_library: bool

    def __str__(self) -> str:
        """As in `views.py:44 in product_page`."""
        place = ":".join(filter(None, (_FOLDERS.sub("", self.path), self.line)))
        return " in ".join(filter(None, (place, self.function)))


class Thrown(NamedTuple):
    """An exception as it was printed. Nothing in it is redacted yet."""

    type: str | None
    message: str
    frame: Frame | None
    end: int
    """The index of the first line after it."""
    is_whole: bool = True
    """False while the line that names it has not come."""
    fails_request: bool = True
    """False if it is another service's, or its framework turns it into a 4xx."""
    operation: str | None = None
    """The work that it ended, if the log names that."""
    channel: str | None = None
    """Where a runtime prints each exception in several ways: which of them this is."""


type Language = Callable[[Sequence[str], int], Thrown | None]
"""Read the exception that begins at this index, if one does. Every line is tried, so fail fast."""


def top_frame(innermost_first: Iterable[Frame]) -> Frame | None:
    """The fix is nearly always in the application's own code, so a library's frame comes second."""
    return min(innermost_first, key=lambda frame: frame.is_library, default=None)
