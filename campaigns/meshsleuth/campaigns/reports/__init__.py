"""The result of a command, for people and for CI."""

import json
from collections.abc import Callable
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from meshsleuth.campaigns.reports.junit import as_junit
from meshsleuth.campaigns.reports.markdown import as_markdown
from meshsleuth.campaigns.reports.pages import as_html, as_svg
from meshsleuth.campaigns.reports.report import Report

type FormatName = Literal["json", "html", "markdown", "junit"]


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    media_type: str
    render: Callable[[Report], str]


def as_json(report: Report) -> str:
    # Unlike pydantic, `json` escapes all that a terminal or an editor could take for a command.
    return json.dumps(json.loads(TypeAdapter(object).dump_json(report.data)), indent=2)


FORMATS: dict[FormatName, Format] = {
    "json": Format((".json",), "application/json", as_json),
    "html": Format((".html", ".htm"), "text/html", as_html),
    "markdown": Format((".md", ".markdown"), "text/markdown", as_markdown),
    "junit": Format((".xml",), "application/xml", as_junit),
}
PICTURE = Format((".svg",), "image/svg+xml", as_svg)
"""A report's plots alone."""
