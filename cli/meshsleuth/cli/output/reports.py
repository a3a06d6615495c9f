"""The reports and the file of accepted findings, which many commands share."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.output import terminal
from meshsleuth.common.errors import UserError
from meshsleuth.common.wording import counted

if TYPE_CHECKING:
    from meshsleuth.campaigns.gates.accepted import Accepted, Finding
    from meshsleuth.campaigns.reports import Format
    from meshsleuth.campaigns.reports.report import Block, Report
    from meshsleuth.contracts.api.client import Client
    from meshsleuth.contracts.api.ranking import Ranking
    from meshsleuth.contracts.api.timeline import Timeline

USUAL_ACCEPTED_FILE = Path("meshsleuth-accepted.yaml")
_BEFORE_ONSET = timedelta(seconds=30)
"""So that a timeline shows what was usual, even if the window began later."""
_COLOURS = {"good": "green", "bad": "red", "warn": "yellow"}

ReportFiles = Annotated[
    list[Path] | None,
    typer.Option("-o", "--output", help="Write a report, as .html, .md, .xml (JUnit) or .json."),
]
AcceptedFile = Annotated[
    Path | None,
    typer.Option(
        "--accepted",
        metavar="FILE",
        help=f"Findings that do not fail the run. By default, {USUAL_ACCEPTED_FILE}.",
    ),
]
AcceptAll = Annotated[bool, typer.Option("--accept", help="Add this run's findings to that file.")]


def formats_of(
    paths: Sequence[Path] | None, inputs: Iterable[str | Path] = (), *, with_picture: bool = False
) -> dict[Path, "Format"]:
    """Call it before the long work. `inputs` may be files, which no report must replace."""
    if not paths:
        return {}
    from meshsleuth.campaigns.reports import FORMATS, PICTURE

    formats = [*FORMATS.values(), *([PICTURE] if with_picture else [])]
    by_suffix = {suffix: one for one in formats for suffix in one.suffixes}
    read = {Path(one).resolve() for one in inputs}
    for path in paths:
        if path.suffix.lower() not in by_suffix:
            endings = f".html, {'.svg, ' if with_picture else ''}.md, .xml or .json"
            raise UserError(f"-o: the name of {path} should end in {endings}.")
        if path.resolve() in read:
            raise UserError(f"-o: the report would overwrite {path}. Name another file.")
        _check_writable("-o", path)
    return {path: by_suffix[path.suffix.lower()] for path in paths}


def timeline_of(client: "Client", ranking: "Ranking") -> "Timeline | None":
    """A report is still worth having without one, as from a diagnoser of an older version."""
    from meshsleuth.contracts.api.timeline import Timeline

    onsets = [entry.since - _BEFORE_ONSET for entry in ranking.ranking[:1] if entry.since]
    window = {"start": min([ranking.start, *onsets]).isoformat(), "end": ranking.end.isoformat()}
    try:
        return client.get("/api/v1/timeline", Timeline, **window)
    except UserError as error:
        terminal.warn(f"The report will have no timeline. {error}")
        return None


def write_reports(report: "Report", formats: dict[Path, "Format"]) -> None:
    for path, chosen in formats.items():
        terminal.write_file(path, chosen.render(report))
        terminal.print_progress(f"Wrote {path}.")


def print_blocks(blocks: Sequence["Block"], *, unfold: bool = False) -> None:
    from meshsleuth.campaigns.reports.plain import Heading, flattened
    from meshsleuth.campaigns.reports.report import Command, Conclusion, Folded, Notice, Table

    console, plain = terminal.console(), [*flattened(blocks, unfold=unfold)]
    for before, block in zip([None, *plain], plain, strict=False):
        if isinstance(block, Notice):
            terminal.warn(block.text)
            continue
        stands_apart = isinstance(block, Heading | Table | Folded) or isinstance(before, Table)
        if before and stands_apart and not isinstance(before, Heading):
            console.line()
        match block:
            case Conclusion(status=status):
                style = f"bold {_COLOURS.get(status.tone, '')}"
                terminal.print_lines([terminal.text(f"{status}: {block.text}", style)])
            case Heading():
                style = "bold underline" if block.level == 2 else "bold"
                terminal.print_lines([terminal.text(block.text, style)])
            case Table():
                console.print(terminal.table(block.headings, block.rows))
            case Folded() if unfold:
                terminal.print_lines([terminal.text(block.summary, "bold underline")])
            case Folded():
                terminal.print_lines([terminal.text(f"{block.summary} See -o or --json.", "dim")])
            case Command():
                terminal.print_result(f"{block.label}: {block.line}")
            case _:
                terminal.print_result(block)


def deliver(report: "Report", formats: dict[Path, "Format"], as_json: bool) -> None:
    """Write and print, so that neither a full disk nor a closed pipe costs the whole result."""
    from meshsleuth.campaigns.reports import FORMATS

    try:
        write_reports(report, formats)
    finally:
        if as_json:
            print(FORMATS["json"].render(report), flush=True)
        else:
            print_blocks(report.blocks)


def accepted_before(path: Path | None, accept_all: bool) -> "Accepted":
    """Call it before the long work, so that a bad file is refused at once."""
    from meshsleuth.campaigns.gates.accepted import check_extendable, read_accepted

    file = path or USUAL_ACCEPTED_FILE
    if accept_all:
        _check_writable("--accept", file)
        if file.exists():
            check_extendable(file)
    return read_accepted(file if file.exists() or (path and not accept_all) else None)


def accepted_after(
    findings: Iterable["Finding"], path: Path | None, accept_all: bool
) -> "Accepted":
    """Add the findings to the file if that was asked for, and say what the file accepts."""
    from meshsleuth.campaigns.gates.accepted import accept

    file, distinct = path or USUAL_ACCEPTED_FILE, list(dict.fromkeys(findings))
    if accept_all:
        added = counted(accept(file, distinct), "finding")
        terminal.print_progress(f"Added {added} to {file}.")
    accepted = accepted_before(path, accept_all=False)
    if accepted.entries and distinct:
        count = sum(accepted.reason_for(finding) is not None for finding in distinct)
        total = counted(len(distinct), "finding")
        terminal.print_progress(f"{file} accepts {count:,} of {total}.")
    for line in accepted.misspellings(distinct):
        terminal.warn(line)
    return accepted


def _check_writable(flag: str, path: Path) -> None:
    if not path.parent.is_dir():
        raise UserError(f"{flag}: there is no folder {path.parent}. Make it first.")
    if path.is_dir():
        raise UserError(f"{flag}: {path} is a folder. Name a file.")
