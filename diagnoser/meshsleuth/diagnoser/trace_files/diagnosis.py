"""From a trace file to a ranking."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from meshsleuth.contracts.api.ranking import Ranking
from meshsleuth.diagnoser.baselines.history import History, Version, version_of
from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.counts.histograms import Profile, Series
from meshsleuth.diagnoser.counts.logs import EACH_SECOND, ERROR_RATES
from meshsleuth.diagnoser.counts.tallies import Slice, Tally, profile_of
from meshsleuth.diagnoser.ranking.answer.report import Diagnosis
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from meshsleuth.diagnoser.ranking.sampling import some_of_each
from meshsleuth.diagnoser.spans.calls import Converter
from meshsleuth.diagnoser.spans.naming import SpanNamer
from meshsleuth.diagnoser.spans.trees import tree_of
from meshsleuth.diagnoser.trace_files.log_store import MAX_HELD_RECORDS, LogStore
from meshsleuth.diagnoser.trace_files.reading import Progress, read_trace_file
from meshsleuth.diagnoser.trace_files.request_logs import RequestLogs
from meshsleuth.diagnoser.trace_files.traces import LOGGING_SERVICES, Traces, UntiedErrors
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import origins_of

_READING_SHARE = 0.6
"""Of the work, for the progress bar."""
_MARGIN_S = 60
"""An error this long before or after all traces may still be about them."""
_SLICES = 60
"""A file is cut into parts of equal size. With no baseline, the first half stands in for one."""
_NO_BASELINE = (
    "No --baseline was given, so times were compared with the start of this file. "
    "A slowdown that lasts through the whole file cannot be seen."
)
_NO_LOGS_EXPORTED = "The baseline has no log records, so logs were not compared. Export them too."
_NO_ERRORS_BEFORE = "The baseline has no log records, so every logged error counts as new."


def read_traces(
    path: Path,
    progress: Progress = lambda _: None,
    namer: SpanNamer | None = None,
    leave_out: Collection[Path] = (),
) -> Traces:
    """Give the `namer` that read another file, for the two to have the same operations."""
    found = read_trace_file(path, lambda share: progress(share * _READING_SHARE), leave_out)
    (namer or SpanNamer()).rename(found.to_name)
    found.to_name.clear()
    converter, total, transactions = Converter(found.defects), len(found.traces), []
    logs = RequestLogs(found.logs)
    # In a fixed order, so that no result depends on how the file happens to be sorted.
    for done, trace in enumerate(sorted(found.traces)):
        tree = tree_of(found.traces.pop(trace), found.defects)
        transactions.append(logs.assemble(trace, tree, converter.calls(trace, tree)))
        if done % 500 == 0:
            progress(_READING_SHARE + (1 - _READING_SHARE) * done / total)
    transactions.sort(key=lambda transaction: transaction.at_s)
    untied = _untied_errors(found.logs, transactions, found.warnings)
    if found.logs.overflowed:
        found.warnings.append(
            f"{path} has more than {MAX_HELD_RECORDS:,} log records. Their errors are counted, "
            "but the order of lines is not compared. Export a shorter stretch of time."
        )
    logged = logs.measures(transactions)
    return Traces(
        transactions,
        found.defects,
        found.warnings,
        logged,
        untied,
        found.logs.services,
        found.logs.records > found.logs.errors,
    )


def _untied_errors(
    logs: LogStore, transactions: Sequence[Assembled], warnings: list[str]
) -> list[UntiedErrors]:
    """Errors are weighed against requests, so a day of logs must not meet a minute of traces."""
    while logs.by_trace:
        for record in logs.by_trace.popitem()[1]:
            logs.count_untied(record)
    start_s, end_s = transactions[0].at_s - _MARGIN_S, transactions[-1].at_s + _MARGIN_S
    untied = [
        UntiedErrors(second or end_s, service, error, count)
        for (second, service, error), count in logs.untied_errors.items()
        if start_s - logs.step_s <= second <= end_s or not second
    ]
    if left_out := logs.untied_errors.total() - sum(errors.times for errors in untied):
        warnings.append(f"{left_out:,} logged errors are left out: no trace is of their time.")
    return untied


def diagnose_traces(traces: Traces, baseline: Tally | None, question: Question) -> Ranking:
    newest_first = traces.transactions[::-1]
    tally, slices = Tally(), traces.slices(_SLICES)
    for part in slices:
        tally.add(part.tally)
    failed = some_of_each([t for t in newest_first if t.verdict == "fail"], _kinds_of_failure)
    history = _learned_from(slices[: _SLICES // 2]) if baseline is None else None
    usual = history.profile(math.inf) if history else profile_of(baseline or Tally())
    if baseline is not None:
        usual = _quiet_as_long_as(usual, traces.logging_services) | usual
    note = _NO_BASELINE if baseline is None else ""
    if baseline is not None and traces.logging_services and not baseline[LOGGING_SERVICES]:
        note = _NO_LOGS_EXPORTED if traces.has_ordinary_lines else _NO_ERRORS_BEFORE
    if note == _NO_LOGS_EXPORTED:
        usual = {series: values for series, values in usual.items() if series.kind != ERROR_RATES}
    evidence = Evidence(
        question,
        tally,
        profile_of(tally),
        failed,
        usual,
        baseline,
        slices,
        history,
        bounds_s=(newest_first[-1].at_s, newest_first[0].at_s),
    )
    passed = [transaction for transaction in newest_first if transaction.verdict == "pass"]
    ranking = Diagnosis(evidence).report(passed, defects=traces.defects)
    ranking.summary = f"{ranking.summary} {note}".rstrip()
    return ranking


def _quiet_as_long_as(baseline: Profile, services: Collection[str]) -> Profile:
    """A service that sends no spans is in no baseline file if it logged nothing then."""
    rates = (values for series, values in baseline.items() if series.kind == ERROR_RATES)
    seconds = max((values[EACH_SECOND] for values in rates), default=0)
    return {Series(ERROR_RATES, one, ""): Counter({EACH_SECOND: seconds}) for one in services}


def _kinds_of_failure(transaction: Assembled) -> list[tuple[str, str, str]]:
    return [(c.service, c.operation, transaction.outcome) for c in origins_of(transaction)]


def _learned_from(slices: list[Slice]) -> History:
    learner = Learner()
    baseline: Profile = {}
    versions: dict[Series, list[Version]] = defaultdict(list)
    for part in slices:
        changed = learner.learn(baseline, profile_of(part.tally), failures=False)
        baseline |= changed
        for series, values in changed.items():
            versions[series].append(version_of(values, part.end_s))
    return History(versions)
