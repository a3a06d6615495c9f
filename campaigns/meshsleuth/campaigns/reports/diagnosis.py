"""A ranking as a part of a report."""

from collections.abc import Iterator

from meshsleuth.campaigns.reports.report import Block, Heading, Table
from meshsleuth.contracts.api.ranking import Entry, Ranking


def diagnosis_blocks(ranking: Ranking, flags: str) -> Iterator[Block]:
    yield Heading(2, "Diagnosis")
    yield ranking.summary
    if ranking.ranking:
        rows = [
            [
                *(str(e.rank), e.service, ", ".join(filter(None, (e.operation, *e.operations)))),
                *(e.symptom or "", e.role or "", f"{e.score:.3f}", str(e.failed), str(e.passed)),
            ]
            for e in ranking.ranking
        ]
        headings = ["#", "service", "operation", "finding", "role", "score", "failed", "passed"]
        yield Table(headings, rows)
    for entry in ranking.ranking:
        if entry.role == "culprit":
            yield Heading(3, f"{entry.rank}. {entry.service} {entry.operation or ''}".rstrip())
            yield entry.why
            yield from evidence_lines(entry, flags)


def evidence_lines(entry: Entry, flags: str) -> Iterator[str]:
    for fact in entry.evidence:
        count = f" ({fact.count:,}x)" if fact.count and fact.kind != "resource" else ""
        yield f"{fact.kind.capitalize()}: {fact.text}{count}"
    if entry.doubt:
        yield f"Unsure: {entry.doubt}"
    if entry.examples:
        yield example_line(entry.examples[0], flags)


def example_line(transaction: str, flags: str) -> str:
    """`flags` are those by which a command finds the stack."""
    return f"Example: meshsleuth show {transaction}{flags}"
