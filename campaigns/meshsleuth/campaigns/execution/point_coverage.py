"""Find the Java points that a workload covers, and make an experiment of each."""

from collections.abc import Callable
from dataclasses import replace

from meshsleuth.campaigns.plans.model import COVERED, MAX_EXPERIMENTS
from meshsleuth.campaigns.plans.preparation import PreparedExperiment
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.points import Points


def experiments_for_points(
    draft: PreparedExperiment, run_workload: Callable[[], None]
) -> list[PreparedExperiment]:
    before = _reached(draft)
    run_workload()
    points = [name for name, times in _reached(draft).items() if times > before.get(name, 0)]
    if not points:
        raise UserError(
            "The workload reached no Java point. Check its host, and any prefix in 'covered'."
        )
    if len(points) > MAX_EXPERIMENTS:
        raise UserError(
            f"The workload covers {len(points):,} points, and the limit is {MAX_EXPERIMENTS:,}. "
            "Narrow them, as in `point: {covered: com.example}`."
        )
    return [_for_point(draft, point) for point in points]


def _reached(draft: PreparedExperiment) -> dict[str, int]:
    service = next(f.options["service"] for f in draft.faults if f.options.get("point") == COVERED)
    query = {"service": service, "prefix": draft.survey_prefix, "reached": True}
    items = draft.site.stack.need_diagnoser().get("/api/v1/points", Points, **query).items
    return {item.point: item.reached for item in items if not item.problem}


def _for_point(draft: PreparedExperiment, point: str) -> PreparedExperiment:
    faults = [
        replace(fault, options=fault.options | {"point": point})
        if fault.options.get("point") == COVERED
        else fault
        for fault in draft.faults
    ]
    name = point.join(draft.name.rsplit("covered points", 1))
    return replace(draft, name=name, faults=faults, survey_prefix=None)
