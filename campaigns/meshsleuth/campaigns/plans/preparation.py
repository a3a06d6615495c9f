"""Check a plan whole, and turn it into the experiments to run. This changes nothing."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from meshsleuth.campaigns.collectors.base import COLLECTORS, Collector
from meshsleuth.campaigns.plans import model as written
from meshsleuth.campaigns.plans.matrices import variants_of
from meshsleuth.campaigns.plans.planned_faults import PlannedFault, keys_for, plan_fault
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.campaigns.stacks import located, open_stack, seen_edges
from meshsleuth.campaigns.storage.workers import WORKERS
from meshsleuth.campaigns.workloads import check_workload
from meshsleuth.common.errors import UserError
from meshsleuth.common.validation import Location
from meshsleuth.injectors.base import Stack
from meshsleuth.injectors.connectors import Connector, DockerOverSsh, Local
from meshsleuth.injectors.registry import CONNECTORS, INJECTORS

_OFFLINE_EDGES = [("caller", "callee")]


@dataclass(frozen=True)
class StackLocation:
    """Where the command line says that the stack is, for a plan that names none."""

    url: str | None = None
    project: str | None = None
    usual_url: str | None = None
    """Tried if nothing else is known."""
    namespace: str | None = None
    context: str | None = None

    def filled_into(self, settings: written.StackSettings) -> written.StackSettings:
        fields = ("url", "project", "namespace", "context")
        return settings.model_copy(update={name: getattr(self, name) for name in fields})

    def stack(self) -> Stack:
        settings = self.filled_into(written.StackSettings())
        return open_stack(located(settings, self.usual_url), Path.cwd())


@dataclass(frozen=True)
class Site:
    name: str
    settings: written.StackSettings
    stack: Stack


@dataclass(frozen=True)
class PreparedExperiment:
    name: str
    site: Site
    runs: int
    faults: list[PlannedFault]
    workload: written.Workload
    machines: list[Connector]
    expect: written.Expectations | None
    location: Location
    survey_prefix: str | None = None
    """Set while it stands for all the points with this prefix that its workload will cover."""


@dataclass
class Prepared:
    source: PlanSource
    plan: written.Plan
    experiments: list[PreparedExperiment] = field(default_factory=list)
    collectors: dict[str, Collector] = field(default_factory=dict)


def prepare(source: PlanSource, place: StackLocation | None) -> Prepared:
    """With no place, check only what needs no stack."""
    plan = source.plan()
    prepared = Prepared(source, plan)
    for name, named in plan.injectors.items():
        _settings(source, INJECTORS, named, ("injectors", name))
    for number, wanted in enumerate(plan.collect):
        settings = _settings(source, COLLECTORS, wanted, ("collect", number))
        name = f"{wanted.type}-{number + 1}" if wanted.type in prepared.collectors else wanted.type
        prepared.collectors[name] = COLLECTORS[wanted.type](settings)
    sites = {site.name: site for site in _sites(source, plan, place)}
    for number, experiment in enumerate(plan.experiments):
        at = ("experiments", number)
        if (site := sites.get(experiment.stack or next(iter(sites)))) is None:
            raise source.error((*at, "stack"), f"no such stack. Known: {', '.join(sites)}")
        prepared.experiments += _experiments(prepared, experiment, site, at, place is not None)
        if len(prepared.experiments) > written.MAX_EXPERIMENTS:
            raise source.error(at, f"the limit is {written.MAX_EXPERIMENTS:,} experiments")
    names: Counter[str] = Counter()
    for one in prepared.experiments:
        names[one.name] += 1
        if names[one.name] > 1:
            raise source.error((*one.location, "name"), "another experiment has this name")
    return prepared


def keep_only(prepared: Prepared, names: Sequence[str]) -> None:
    """A name matches its experiment, with every variant of its matrix."""
    chosen = []
    for name in names:
        found = [
            e for e in prepared.experiments if e.name == name or e.name.startswith(f"{name} [")
        ]
        if not found:
            nearest = difflib.get_close_matches(name, [e.name for e in prepared.experiments], 1, 0)
            message = f"The plan has no experiment {name!r}. Did you mean {nearest[0]!r}?"
            raise UserError(prepared.source.secrets.hide(message))
        chosen += found
    prepared.experiments = [one for one in prepared.experiments if one in chosen or not names]


def check_live(prepared: Prepared) -> None:
    """Find every target and try every machine, before the first fault is applied."""
    checked: list[object] = []
    for experiment in prepared.experiments:
        stack = experiment.site.stack
        if stack.diagnoser and stack not in checked:
            checked.append(stack)
            with prepared.source.blaming(experiment.location):
                stack.diagnoser.post("/api/v1/verdicts", {"items": []})
        if experiment.workload not in checked:
            checked.append(experiment.workload)
            own = prepared.plan.workload is not experiment.workload
            with prepared.source.blaming((*(experiment.location if own else ()), "workload")):
                check_workload(experiment.workload, experiment.machines)
        for fault in experiment.faults:
            with prepared.source.blaming(fault.location):
                fault.find_targets(fault.injector(stack))


class Validity(BaseModel):
    name: str
    experiments: list[str]
    workload_s: float | None = Field(description="In all. Null if a workload has no duration.")
    checked_live: bool


def validate(source: PlanSource, place: StackLocation | None) -> Validity:
    prepared = prepare(source, place)
    if place:
        check_live(prepared)
    lengths = [2 * one.runs * (one.workload.duration or 0) for one in prepared.experiments]
    return Validity(
        name=source.secrets.hide(prepared.plan.name),
        experiments=[source.secrets.hide(one.name) for one in prepared.experiments],
        workload_s=sum(lengths) if all(lengths) else None,
        checked_live=place is not None,
    )


def _settings(source: PlanSource, registry: Any, section: written.Typed, at: Location) -> Any:
    with source.blaming(at):
        plugin = registry[section.type]
    return source.checked(plugin.Settings, section.options, at)


def _sites(source: PlanSource, plan: written.Plan, place: StackLocation | None) -> Iterator[Site]:
    for name, settings in (plan.stacks or {"default": written.StackSettings()}).items():
        _settings(source, CONNECTORS, settings.connector, ("stacks", name, "connector"))
        alone = len(plan.stacks) <= 1
        if place and alone and not (settings.url or settings.location.name):
            settings = place.filled_into(settings)
        elif place and place.context and settings.namespace and not settings.context:
            settings = settings.model_copy(update={"context": place.context})
        if place:
            settings = located(settings, place.usual_url if alone else None)
        yield Site(name, settings, open_stack(settings, source.folder, live=place is not None))


def _experiments(
    prepared: Prepared, experiment: written.Experiment, site: Site, at: Location, live: bool
) -> Iterator[PreparedExperiment]:
    source, plan = prepared.source, prepared.plan
    workload = experiment.workload or site.settings.workload or plan.workload
    if workload is None:
        raise source.error(at, "it has no workload. Add 'workload' here or at the top")
    with source.blaming((*(at if experiment.workload else ()), "workload", "workers")):
        remote = [plan.workers.get(name) or WORKERS.get(name) for name in workload.workers]
    machines: list[Connector] = [DockerOverSsh(worker, source.folder) for worker in remote]
    with source.blaming((*at, "matrix")):
        edges = partial(seen_edges, site.stack) if live else lambda: _OFFLINE_EDGES
        variants = list(variants_of(experiment, edges))
    for key in experiment.matrix:
        if all(key in fault.options for fault in experiment.faults):
            raise source.error((*at, "matrix", key), "every fault sets this itself. Remove one")
    for name, keys in variants:
        shares = keys_for(plan, experiment.faults, keys)
        faults = [
            plan_fault(source, plan, fault, shares[number], (*at, "faults", number))
            for number, fault in enumerate(experiment.faults)
        ]
        for fault in faults:
            if fault.after_s >= (workload.duration or workload.timeout):
                raise source.error((*fault.location, "after"), "the workload is over by then")
        yield PreparedExperiment(
            name=name,
            site=site,
            runs=experiment.runs,
            faults=faults,
            workload=workload,
            machines=machines or [Local(None, source.folder)],
            expect=experiment.expect or plan.expect,
            location=at,
            survey_prefix=_survey_prefix(experiment.matrix.get("point")),
        )


def _survey_prefix(axis: object) -> str | None:
    if isinstance(axis, written.Covered):
        return axis.covered
    return "" if axis == written.COVERED else None
