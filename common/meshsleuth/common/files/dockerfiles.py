"""Split a Dockerfile into instructions as Docker does, and remember where each character stood.

Nothing is rejected here, since a reader that only looks for hints wants what there is.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*)", re.IGNORECASE)
_TAKES_HEREDOCS = re.compile(r"\s*(?:ONBUILD\s+)?(?:RUN|COPY|ADD)\s", re.IGNORECASE)
_QUOTATION_OR_HEREDOC = re.compile(
    r"""\\.|"(?:\\.|[^"\\])*"?|'[^']*'?"""
    r"""|(?<!\S)\d*<<(?P<dash>-?)(?P<gap>[ \t]*)(?P<quote>["']?)(?P<name>\w[\w.-]*)(?P=quote)"""
)


_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"?|'[^']*'?|\\.|\S)+""")


class Line(NamedTuple):
    offset: int
    text: str


@dataclass(frozen=True)
class Instruction:
    number: int
    lines: Sequence[Line]
    """Without their escape characters. A comment among them is an empty line."""
    heredoc_lines: Sequence[str]
    unclosed_heredoc: str | None

    @property
    def text(self) -> str:
        return "".join(line.text for line in self.lines)

    @property
    def keyword(self) -> str:
        return "".join(self.text.split(maxsplit=1)[:1]).upper()

    def definitions(self) -> Iterator[tuple[str, str | None]]:
        """Yield each name of an ARG or an ENV, with its value as written if it has one."""
        for word in _WORD.findall(self.text)[1:]:
            name, equals, value = word.partition("=")
            yield name, value if equals else None

    def offset_of(self, index: int) -> int:
        """Return where a character of `text` is in the file."""
        for line in self.lines:
            if index < len(line.text):
                return line.offset + index
            index -= len(line.text)
        raise IndexError(index)


def escape_character(content: str) -> str:
    """A directive counts only at the very top, before any other comment or empty line."""
    for line in _lines(content):
        if not (directive := _DIRECTIVE.match(line.text)):
            break
        if directive[1].lower() == "escape" and directive[2].strip() == "`":
            return "`"
    return "\\"


def split_instructions(content: str) -> Iterator[Instruction]:
    escape = escape_character(content)
    last_seen = {line.text.lstrip("\t"): number for number, line in enumerate(_lines(content), 1)}
    remaining = enumerate(_lines(content), 1)
    for number, first in remaining:
        if _is_blank(first.text):
            continue
        lines = []
        for _, (offset, text) in itertools.chain([(number, first)], remaining):
            kept = escape if _is_blank(text) else text.rstrip()
            lines.append(Line(offset, kept.removesuffix(escape)))
            if not kept.endswith(escape):
                break
        heredoc_lines, unclosed = [], None
        for name, tabs in _heredocs("".join(line.text for line in lines), number, last_seen):
            for _, following in remaining:
                if following.text.lstrip(tabs) == name:
                    break
                heredoc_lines.append(following.text)
            else:
                unclosed = unclosed or name
        yield Instruction(number, lines, heredoc_lines, unclosed)


def _heredocs(text: str, number: int, last_seen: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Yield each closing word, and what may stand before it."""
    if _TAKES_HEREDOCS.match(text):
        for found in _QUOTATION_OR_HEREDOC.finditer(text):
            # With a gap and no end, it is the shell's shift, as in $((1 << n)).
            if found["name"] and (not found["gap"] or last_seen.get(found["name"], 0) > number):
                yield found["name"], "\t" if found["dash"] else ""


def _lines(content: str) -> Iterator[Line]:
    offset = 0
    for text in content.split("\n"):
        yield Line(offset, text.rstrip("\r"))
        offset += len(text) + 1


def _is_blank(text: str) -> bool:
    return text.lstrip()[:1] in ("", "#")
