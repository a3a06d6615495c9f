"""What a campaign's report says."""

from collections.abc import Iterator
from datetime import UTC
from pathlib import Path

from meshsleuth.campaigns.reports.impact import effect_sections
from meshsleuth.campaigns.reports.plots import Bar, BarPlot, Tone
from meshsleuth.campaigns.reports.report import (
    Badge,
    Block,
    Case,
    Cell,
    Conclusion,
    Folded,
    Outcome,
    Plots,
    Report,
    Section,
    Table,
)
from meshsleuth.campaigns.reports.units import period, relative, title_of, unit_of
from meshsleuth.campaigns.results import (
    Campaign,
    EntryOperation,
    ExperimentResult,
    ImpactRow,
    RunResult,
    Verdict,
    WorkloadStats,
)
from meshsleuth.common.percentages import percent
from meshsleuth.common.wording import counted, moment
from meshsleuth.contracts.api.impact import BlastRow

_OUTCOMES: dict[Verdict, Outcome] = {
    "survived": "passed",
    "failed": "failed",
    "not_applied": "error",
    "no_data": "error",
}
_TONES: dict[Verdict, Tone] = {
    "failed": "bad",
    "no_data": "warn",
    "not_applied": "warn",
    "survived": "good",
}
"""The worst first."""
_OPEN_RUNS = 5
"""With more, the details of the later ones are folded."""
_SHOWN_OPERATIONS = 30
_INSIDE = {"latency": "latency_p50_ms", "CPU": "jvm_cpu_cores", "heap": "jvm_heap_used_bytes"}
_SEEN = {
    "requests": "requests",
    "requests_per_s": "a second",
    "error_share": "failed (%)",
    **{f"latency_p{n}_ms": f"p{n} (ms)" for n in (50, 95, 99)},
}


def report_of(campaign: Campaign) -> Report:
    cases = [
        Case(
            experiment.name,
            _OUTCOMES[experiment.verdict],
            experiment.verdict,
            experiment.reason,
            [_run_section(experiment, run) for run in experiment.runs],
            sum(run.workload_s for run in experiment.runs),
        )
        for experiment in campaign.experiments
    ]
    blocks = summary_of(campaign)
    runs = [(one, run) for one in _worst_first(campaign) for run in one.runs]
    others: list[Block] = []
    for place, (experiment, run) in enumerate(runs):
        section = _run_section(experiment, run)
        if place < _OPEN_RUNS and (run.verdict != "survived" or not place):
            blocks.append(section)
        else:
            others.append(Folded(f"{section.title}: {run.verdict}", section.blocks))
    if others:
        blocks.append(Section("The other runs", others))
    start, end = campaign.started_at, campaign.ended_at
    context = [f"campaign {campaign.id}", period(start, end) if end else moment(start)]
    return Report(campaign.name, start, blocks, cases, campaign, context)


def summary_of(campaign: Campaign) -> list[Block]:
    verdicts = [experiment.verdict for experiment in campaign.experiments]
    counts = {one: verdicts.count(one) for one in _TONES if one in verdicts}
    headings = ["experiment", "verdict", "calls hit>", "recovered", "ranking found it", "why"]
    table = Table(headings, [*map(_row, _worst_first(campaign))])
    return [
        Conclusion(_badge(campaign.verdict), _in_words(campaign, counts)),
        table.without_empty_columns(),
        *_points(campaign),
    ]


def _in_words(campaign: Campaign, counts: dict[Verdict, int]) -> str:
    total = len(campaign.experiments)

    def some(count: int) -> str:
        return "the experiment" if total == 1 else f"{count:,} of {total:,} experiments"

    sentences = []
    if failed := counts.get("failed"):
        sentences.append(f"The stack did not survive {some(failed)}.")
    elif survived := counts.get("survived"):
        sentences.append(f"The stack survived {some(survived)}.")
    if undecided := counts.get("no_data", 0) + counts.get("not_applied", 0):
        sentences.append(f"{some(undecided).capitalize()} could not be judged.")
    if campaign.state != "finished":
        sentences.append(f"The campaign is {campaign.state}.")
    return " ".join(filter(None, [*sentences, campaign.error]))


def _worst_first(campaign: Campaign) -> list[ExperimentResult]:
    return sorted(campaign.experiments, key=lambda one: list(_TONES).index(one.verdict))


def _badge(verdict: Verdict) -> Badge:
    return Badge(verdict, _TONES[verdict])


def _run_section(experiment: ExperimentResult, run: RunResult) -> Section:
    number = f", run {run.number}" if experiment.planned_runs > 1 else ""
    return Section(f"{experiment.name}{number}", [*_details(run)], [_badge(run.verdict)])


def _details(run: RunResult) -> Iterator[Block]:
    yield run.reason
    if run.recovered is not None:
        yield f"Recovered: {_recovery([run]) or 'yes'}."
    if run.diagnosis:
        yield f"Diagnosis: {run.diagnosis.summary} {run.diagnosis.why or ''}".strip()
    yield from _faults(run)
    if run.golden:
        phases = {"golden run": run.golden, "with the fault": run.faulted}
        rows = [[name, *_figures(stats)] for name, stats in phases.items() if stats]
        table = Table(["phase", "from (UTC)", *(f"{one}>" for one in _SEEN.values())], rows)
        operations = _entry_operations(run.entry_operations)
        yield Section("What users saw", [Plots([*_plots(run)]), table, *operations])
    yield from _impacts(run.impact)
    for one in run.collected:
        names = ", ".join(Path(file).name for file in one.files)
        got = f"{one.items:,} items in {names}. " if one.files else ""
        failure = f"It failed: {one.error}" if one.error else ""
        yield f"Collector {one.collector}: {got}{failure}".strip()


def _plots(run: RunResult) -> Iterator[BarPlot]:
    tone: Tone = "bad" if run.verdict == "failed" else "accent"
    for metric in ("error_share", "latency_p95_ms"):
        golden, faulted = (getattr(stats, metric, None) for stats in (run.golden, run.faulted))
        if golden is not None and faulted is not None:
            bars = [Bar("golden run", [golden], "plain"), Bar("with the fault", [faulted], tone)]
            title = "Failed requests" if metric == "error_share" else title_of(metric)
            yield BarPlot(title, unit_of(metric, ()), bars)


def _row(experiment: ExperimentResult) -> list[Cell]:
    diagnoses = [run.diagnosis for run in experiment.runs if run.diagnosis]
    found = [one.found for one in diagnoses if one.found is not None]
    in_words = f"{sum(found)} of {len(found)}" if len(found) > 1 else "yes" if any(found) else "no"
    return [
        experiment.name,
        _badge(experiment.verdict),
        None if experiment.calls_hit is None else f"{experiment.calls_hit:,}",
        _recovery(experiment.runs),
        in_words if found else None,
        experiment.reason,
    ]


def _points(campaign: Campaign) -> Iterator[Block]:
    rows = [
        [
            fault.fault["point"],
            None if run.faulted.error_share is None else percent(1 - run.faulted.error_share),
            *(_effect(run, fault.fault["service"], metric) for metric in _INSIDE.values()),
            _recovery([run]),
        ]
        for experiment in campaign.experiments
        for run in experiment.runs
        for fault in run.faults
        if run.faulted and fault.applied and fault.fault.get("point")
    ]
    if rows:
        yield Table(
            ["point", "correct responses>", *(f"{one}>" for one in _INSIDE), "recovered"], rows
        )


def _effect(run: RunResult, service: str, metric: str) -> str | None:
    row = next((r for r in run.impact if (r.service, r.metric) == (service, metric)), None)
    if row is None or row.verdict != "impact" or row.absolute_effect is None:
        return None if row is None else "no impact"
    # Heaps are given in MiB, whatever their size, so that the column has one unit.
    effect = unit_of(metric, [100 * 2**20]).amount(row.absolute_effect, signed=True)
    return f"{effect} ({share})" if (share := relative(row.relative_effect)) else effect


def _recovery(runs: list[RunResult]) -> str | None:
    if any(run.recovered is False for run in runs):
        return "no"
    times = [run.recovery_s for run in runs if run.recovery_s is not None]
    return f"in {max(times):.1f} s" if times else None


def _faults(run: RunResult) -> Iterator[Block]:
    rows = [
        [
            fault.injector,
            ", ".join(f"{key}: {value}" for key, value in fault.fault.items()),
            ", ".join(fault.targets),
            f"{'yes' if fault.applied else 'no'}: {fault.proof}",
        ]
        for fault in run.faults
    ]
    if rows:
        yield Table(["injector", "fault", "targets", "took effect"], rows)
    if vanished := [name for fault in run.faults for name in fault.vanished]:
        yield f"Vanished while the fault was active: {', '.join(vanished)}."


def _entry_operations(operations: list[EntryOperation]) -> Iterator[Block]:
    rows = [
        [
            f"{one.service} {one.operation}",
            f"{one.failed:,} of {one.requests:,}",
            f"{one.golden_failed:,} of {one.golden_requests:,}",
        ]
        for one in operations[:_SHOWN_OPERATIONS]
    ]
    if rows:
        yield Table(["entry operation", "failed with the fault", "failed in the golden run"], rows)
    if more := len(operations) - len(rows):
        yield f"The JSON report has {more:,} more, which the fault hit no harder."


def _impacts(tested: list[ImpactRow]) -> Iterator[Block]:
    if not tested:
        return
    moved = [BlastRow(**row.model_dump()) for row in tested if row.verdict == "impact"]
    metrics = counted(len(tested), "metric")
    summary = f"{len(moved):,} of {metrics} changed, at a false-discovery rate of 5%."
    yield Section("Impact", [summary, *effect_sections(moved)])


def _figures(stats: WorkloadStats) -> list[str | None]:
    figures = (unit_of(name, ()).figure(getattr(stats, name)) for name in _SEEN)
    return [f"{stats.start.astimezone(UTC):%H:%M:%S}", *figures]
