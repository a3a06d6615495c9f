"""A report as one HTML page with nothing to fetch or run, and its plots as one SVG picture."""

import base64
import hashlib
import textwrap
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from meshsleuth.campaigns.reports.report import Conclusion, Plots, Report, nested
from meshsleuth.common.version import VERSION
from meshsleuth.common.wording import printable


def as_html(report: Report) -> str:
    sheets = (
        files("meshsleuth.diagnoser") / "dashboard/theme.css",
        files("meshsleuth.campaigns.reports") / "templates/report.css",
    )
    style = "\n".join(sheet.read_text("utf-8") for sheet in sheets)
    # The policy allows this one stylesheet, so not even a style could be slipped into the page.
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return _render("page.html", report, style=style, style_hash=style_hash, version=VERSION)


def as_svg(report: Report) -> str:
    plots = [plot for b in nested(report.blocks) if isinstance(b, Plots) for plot in b.items]
    return _render("picture.svg", report, plots=plots, wrap=textwrap.wrap)


def _render(template: str, report: Report, **values: object) -> str:
    conclusion = next((block for block in report.blocks if isinstance(block, Conclusion)), None)
    page = _templates().get_template(template)
    return page.render(report=report, conclusion=conclusion, **values)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("meshsleuth.campaigns.reports"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment


def _as_text(value: object) -> object:
    """Autoescaping deals with markup only. This sees every value too, and deals with the rest."""
    return value if hasattr(value, "__html__") else printable(str(value))
