"""A report as Markdown."""

import re

from meshsleuth.campaigns.reports.plain import Heading, PlainBlock, cells_of, flattened
from meshsleuth.campaigns.reports.report import (
    Command,
    Conclusion,
    Folded,
    Notice,
    Report,
    Table,
)
from meshsleuth.common.wording import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$@!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=//)")


def as_markdown(report: Report) -> str:
    blocks = list(flattened(report.blocks, unfold=True))
    if context := " · ".join(filter(None, report.context)):
        blocks.insert(1, context)
    return "\n\n".join(map(_markdown, [Heading(1, report.name), *blocks])) + "\n"


def _markdown(block: PlainBlock) -> str:
    match block:
        case Conclusion():
            return f"**{_literal(block.status.text)}:** {_literal(block.text)}"
        case Heading():
            return f"{'#' * block.level} {_literal(block.text)}"
        case Table():
            head, *rows = (" | ".join(map(_literal, row)) for row in cells_of(block))
            rule = " | ".join("---:" if one.endswith(">") else "---" for one in block.headings)
            return "\n".join(f"| {row} |" for row in (head, rule, *rows))
        case Command():
            # One indented line is code, and nothing in it can end the block.
            return f"{_literal(block.label)}:\n\n    {printable(block.line)}"
        case Notice():
            return f"> {_literal(block.text)}"
        case Folded():
            return f"**{_literal(block.summary)}**"
        case _:
            return _literal(block)


def _literal(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())
