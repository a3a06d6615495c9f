"""From a trace file to a ranking."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from meshsleuth.contracts.api.ranking import Ranking
from meshsleuth.diagnoser.baselines.history import History, Version, version_of
from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.counts.histograms import Profile, Series
from meshsleuth.diagnoser.counts.tallies import Slice, Tally, profile_of, tally_of
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from meshsleuth.diagnoser.ranking.report import Diagnosis
from meshsleuth.diagnoser.ranking.sampling import some_of_each
from meshsleuth.diagnoser.spans.calls import Converter
from meshsleuth.diagnoser.spans.naming import SpanNamer
from meshsleuth.diagnoser.spans.trees import tree_of
from meshsleuth.diagnoser.trace_files.reading import Progress, read_trace_file
from meshsleuth.diagnoser.transactions.assembly import Assembled, assemble
from meshsleuth.diagnoser.transactions.origins import origins_of

_READING_SHARE = 0.6
"""Of the work, for the progress bar."""
_SLICES = 60
"""A file is cut into parts of equal size. With no baseline, the first half stands in for one."""
_NO_BASELINE = (
    "No --baseline was given, so times were compared with the start of this file. "
    "A slowdown that lasts through the whole file cannot be seen."
)


@dataclass(frozen=True)
class Traces:
    transactions: list[Assembled]
    """Oldest first."""
    defects: Counter[str]
    first_trouble: str = ""
    """Where the first line or span was left out, and why."""


def read_traces(
    path: Path, progress: Progress = lambda _: None, namer: SpanNamer | None = None
) -> Traces:
    """Give the `namer` that read another file, for the two to have the same operations."""
    found = read_trace_file(path, lambda share: progress(share * _READING_SHARE))
    (namer or SpanNamer()).rename(found.to_name)
    found.to_name.clear()
    converter, total, transactions = Converter(found.defects), len(found.traces), []
    # In a fixed order, so that no result depends on how the file happens to be sorted.
    for done, trace in enumerate(sorted(found.traces)):
        tree = tree_of(found.traces.pop(trace), found.defects)
        transactions.append(assemble(tree.root.id, converter.calls(trace, tree)))
        if done % 500 == 0:
            progress(_READING_SHARE + (1 - _READING_SHARE) * done / total)
    transactions.sort(key=lambda transaction: transaction.at_s)
    return Traces(transactions, found.defects, found.first_trouble)


def diagnose_traces(traces: Traces, baseline: Tally | None, question: Question) -> Ranking:
    newest_first = traces.transactions[::-1]
    tally, slices = Tally(), []
    for part in batched(traces.transactions, len(newest_first) // _SLICES + 1):
        tally.add(counts := tally_of(part))
        slices.append(Slice(part[0].at_s, part[-1].at_s, counts))
    failed = some_of_each([t for t in newest_first if t.verdict == "fail"], _kinds_of_failure)
    history = _learned_from(slices[: _SLICES // 2]) if baseline is None else None
    usual = history.profile(math.inf) if history else profile_of(baseline or Tally())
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
    if baseline is None:
        ranking.summary += f" {_NO_BASELINE}"
    return ranking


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
