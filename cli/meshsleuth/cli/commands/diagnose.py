"""`meshsleuth diagnose`."""

from __future__ import annotations

import copy
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from meshsleuth.cli.commands.rank import By, Failures, Method
from meshsleuth.cli.options import Json
from meshsleuth.cli.output import terminal
from meshsleuth.cli.output.ranking import render

if TYPE_CHECKING:
    from meshsleuth.diagnoser.spans.naming import SpanNamer
    from meshsleuth.diagnoser.trace_files.traces import Traces


def diagnose(
    incidents: Annotated[
        list[Path],
        typer.Argument(
            metavar="INCIDENT...",
            help="A file or a folder of OTLP/JSON, Jaeger or Zipkin; plain or gzip.",
        ),
    ],
    baseline: Annotated[
        Path | None, typer.Option(help="A file or a folder of a time with no fault.")
    ] = None,
    by: By = "operation",
    method: Method = "origin",
    failures: Failures = "any",
    hints: Annotated[bool, typer.Option(help="Also list changes that raise no alarm.")] = True,
    as_json: Json = False,
) -> None:
    """Say which operation or service is at fault in each file, or folder, of traces and logs.

    Example: meshsleuth diagnose incident.json --baseline yesterday.json --by service
    """
    from meshsleuth.diagnoser.ranking.evidence import Question
    from meshsleuth.diagnoser.spans.naming import SpanNamer
    from meshsleuth.diagnoser.storage.renames import Renames
    from meshsleuth.diagnoser.trace_files.diagnosis import diagnose_traces

    # Millions of objects and no cycles: collections would only make the time grow faster.
    gc.disable()
    usual, usual_namer = None, SpanNamer()
    if baseline:
        usual = _read(baseline, usual_namer, incidents).tally()
    for path in incidents:
        # Each file goes on from the baseline's names, and may merge some of them.
        namer = copy.deepcopy(usual_namer)
        traces = _read(path, namer, [baseline] if baseline else [])
        renamed = None if usual is None else Renames(namer.take_renames()).in_tally(usual)
        ranking = diagnose_traces(traces, renamed, Question(by, method, failures, hints))
        del traces
        if as_json:
            shown = ranking.model_dump(mode="json") | {"file": str(path)}
            terminal.print_json(shown, one_line=True)
            continue
        if len(incidents) > 1:
            terminal.console().rule(terminal.text(path), align="left")
        terminal.console().print(render(ranking, command="trace"))


def _read(path: Path, namer: SpanNamer, others: list[Path]) -> Traces:
    """An incident and its baseline may lie in one folder, so the `others` are left out of it."""
    from meshsleuth.diagnoser.trace_files.diagnosis import read_traces

    with terminal.progress(f"Reading {path.name}") as report:
        traces = read_traces(path, report, namer, others)
    for warning in traces.warnings:
        terminal.warn(warning)
    return traces
