"""The list of languages. The first that recognises a line reads the exception."""

from collections.abc import Sequence
from typing import Final

from meshsleuth.contracts.logs.languages import celery, dotnet, go, java, node, php, python, ruby
from meshsleuth.contracts.logs.languages.base import Language, Thrown

LANGUAGES: Final[tuple[Language, ...]] = (
    celery.read,
    python.read,
    php.read,
    go.read,
    ruby.read,
    java.read,
    node.read,
    dotnet.read,
)


def exception_at(lines: Sequence[str], at: int) -> Thrown | None:
    for read in LANGUAGES:
        if thrown := read(lines, at):
            return thrown
    return None


def exception_in(text: str) -> Thrown | None:
    """Read a stack trace that came in one piece, as in a field of a JSON line or of a span."""
    lines = [line.rstrip() for line in text.split("\n")]
    found = (exception_at(lines, at) for at in range(len(lines)))
    return next((thrown for thrown in found if thrown and thrown.is_whole), None)
