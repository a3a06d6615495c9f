"""A report as JUnit XML, which CI systems show as a list of tests."""

from collections import Counter
from datetime import UTC
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from meshsleuth.campaigns.reports.plain import PlainBlock, cells_of, flattened
from meshsleuth.campaigns.reports.report import Command, Folded, Report, Table
from meshsleuth.common.wording import printable

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped"}


def as_junit(report: Report) -> str:
    name = printable(report.name)
    outcomes = Counter(case.outcome for case in report.cases)
    counts = {
        "tests": outcomes.total(),
        "failures": outcomes["failed"],
        "errors": outcomes["error"],
    }
    root = Element("testsuites", {key: str(count) for key, count in counts.items()})
    started = f"{report.started_at.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
    suite = SubElement(root, "testsuite", root.attrib, name=name, timestamp=started)
    if outcomes["skipped"]:
        # Jenkins's schema has this attribute on a suite, and not on the root.
        suite.set("skipped", str(outcomes["skipped"]))
    for case in report.cases:
        element = SubElement(
            suite, "testcase", name=printable(case.name), classname=name, time=f"{case.seconds:.1f}"
        )
        if tag := _TAGS.get(case.outcome):
            SubElement(element, tag, type=printable(case.kind), message=printable(case.message))
        lines = (line for block in flattened(case.details, unfold=True) for line in _lines(block))
        SubElement(element, "system-out").text = "\n".join(map(printable, lines))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _lines(block: PlainBlock) -> list[str]:
    match block:
        case Table():
            return [" | ".join(row) for row in cells_of(block)]
        case Command():
            return [f"{block.label}: {block.line}"]
        case Folded():
            return [block.summary]
        case _:
            return [block if isinstance(block, str) else block.text]
