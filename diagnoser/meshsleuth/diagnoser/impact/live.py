"""Measure impact on the stored series: of a change on one metric, and of a fault on all of them."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from redis.asyncio import Redis

from meshsleuth.contracts.api.impact import BlastRadius, BlastRow, MetricImpact, Plot, Values
from meshsleuth.contracts.faults.spec import Fault
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.analysis_pool import AnalysisPool
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.control.services import known_services
from meshsleuth.diagnoser.impact import result
from meshsleuth.diagnoser.impact.result import Analysis
from meshsleuth.diagnoser.storage.metric_series import kinds_of_metrics, read_samples, series_of
from meshsleuth.diagnoser.storage.windows import as_moment

ANALYSE = "meshsleuth.diagnoser.impact.analysis:analyse"
_AFTERMATH_S = 2
"""How long after its end an earlier fault may still show in the samples."""


@dataclass(frozen=True)
class Period:
    """Whole seconds from `first` to `end`, in which something changed at `change_s`."""

    first: int
    change_s: float
    end: int
    baseline_end: int | None = None
    """From here to the change is a gap."""

    def values(self, samples: Sequence[Sample], metric: str) -> Values:
        by_second = dict(series_of(samples, metric, 1))
        # The second in which the change falls belongs to neither side.
        gap = range(self.baseline_end or int(self.change_s), math.ceil(self.change_s))
        return [None if s in gap else by_second.get(s) for s in range(self.first, self.end)]

    @property
    def start_index(self) -> int:
        return min(int(self.change_s), self.end) - self.first

    async def measure(
        self,
        pool: AnalysisPool,
        samples: Sequence[Sample],
        metric: str,
        plot: bool,
        controls: Sequence[Values] = (),
    ) -> MetricImpact:
        values, start = self.values(samples, metric), self.start_index
        analysis: Analysis = await pool.run(ANALYSE, values, start, controls)
        rates = self.values(samples, "requests_per_s")
        before, after = (
            [r for r in part if r is not None] for part in (rates[:start], rates[start:])
        )
        change = (
            sum(after) / len(after) * len(before) / sum(before) - 1
            if after and sum(before)
            else None
        )
        picture = Plot(values=values, start_index=start, path=analysis.path) if plot else None
        return MetricImpact(**asdict(analysis.impact), request_rate_change=change, plot=picture)


async def blast_radius(
    redis: Redis, pool: AnalysisPool, fault: Fault, before_s: float, *, plot: bool
) -> BlastRadius:
    start_s = fault.started_at.timestamp()
    first_s = start_s - before_s
    for other in await FaultControl(redis).read_all():
        # What an earlier fault did is no baseline.
        if other.matched and other.ends_at <= fault.started_at:
            first_s = min(max(first_s, other.ends_at.timestamp() + _AFTERMATH_S), int(start_s))
    end_s = min(fault.ends_at.timestamp(), await store.now_s(redis))
    period = Period(math.ceil(first_s), start_s, int(end_s))
    return BlastRadius(
        fault=fault.id,
        baseline_start=as_moment(period.first),
        start=fault.started_at,
        end=as_moment(period.end),
        items=await impact_on_every_metric(redis, pool, period, plot=plot),
    )


async def impact_on_every_metric(
    redis: Redis, pool: AnalysisPool, period: Period, *, plot: bool
) -> list[BlastRow]:
    rows = []
    for service in await known_services(redis):
        samples = await read_samples(redis, service, period.first, period.end)
        for metric, kind in kinds_of_metrics(samples).items():
            if kind == "level" and any(p.value is not None for p in series_of(samples, metric, 1)):
                measured = await period.measure(pool, samples, metric, plot)
                rows.append(BlastRow(**vars(measured), service=service, metric=metric))
    tested = [index for index, row in enumerate(rows) if row.p_value is not None]
    rates = result.false_discovery_rates([rows[index].p_value or 0 for index in tested])
    for index, rate in zip(tested, rates, strict=True):
        rows[index] = replace(
            rows[index], q_value=rate, verdict="impact" if rate < result.ALPHA else "no_impact"
        )
    return rows
