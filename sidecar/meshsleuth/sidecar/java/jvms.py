"""All the JVMs of the service. Most services have none, and then this costs next to nothing."""

import asyncio
import os
from collections import Counter
from collections.abc import Mapping, Sequence

from meshsleuth.contracts.injection_points import Listing
from meshsleuth.contracts.metrics.measurements import Measurements
from meshsleuth.sidecar.faults.active_rules import ActiveRule, Faults
from meshsleuth.sidecar.java.channel import Channel
from meshsleuth.sidecar.java.jvm import Jvm

_LEVELS = (
    *("heap_used_bytes", "heap_committed_bytes", "heap_after_gc_bytes"),
    *("loaded_classes", "threads"),
)
_LIBRARIES = ("db", "http_server", "http_client")


class Jvms:
    def __init__(self, service: str, faults: Faults) -> None:
        self._service = service
        self._faults = faults
        self._known: dict[str, Jvm] = {}
        self._turn = asyncio.Lock()

    @property
    def with_agents(self) -> list[Jvm]:
        return [jvm for jvm in self._known.values() if jvm.agent]

    def take_measurements(
        self, measured: Measurements, descriptors: Sequence[int]
    ) -> dict[str, float]:
        """Return the JVMs' metrics. Keep the descriptors of new agents, and close the others."""
        gone, self._known = self._known, {}
        unused = dict(enumerate(descriptors))
        figures: Counter[str] = Counter()
        for one in measured.jvms:
            jvm = gone.pop(one.id) if one.id in gone else Jvm(self._faults.matched)
            self._known[one.id] = jvm
            # The kernel drops descriptors that would exceed our limit. They come again.
            if not jvm.agent and one.channel is not None and one.channel + 1 in unused:
                jvm.connect(Channel(unused.pop(one.channel), unused.pop(one.channel + 1)))
            figures.update(jvm.figures(one, measured.at_s))
        for descriptor in unused.values():
            os.close(descriptor)
        for jvm in gone.values():
            jvm.close()
        return _as_metrics(figures)

    def skip_measurements(self) -> None:
        """The reader is away. Agents keep their faults, and rates start anew when it is back."""
        for jvm in self._known.values():
            jvm.forget_totals()

    async def exchange(self, *, listing: bool = False) -> list[Listing | None]:
        async with self._turn:
            rules = self._rules()
            return await asyncio.gather(
                *(jvm.exchange(rules, listing=listing) for jvm in self.with_agents)
            )

    async def confirm_rules(self) -> bool:
        """Pass on a change at once, and say whether every agent has each rule."""
        wanted = {active.rule.id for active in self._rules()}
        if wanted or any(jvm.rule_ids for jvm in self.with_agents):
            await self.exchange()
        return all(wanted <= jvm.rule_ids for jvm in self.with_agents)

    async def listing(self) -> Listing | None:
        whole = Listing([], {})
        for part in await self.exchange(listing=True):
            if part is None:
                return None
            whole.points += part.points
            whole.skipped |= part.skipped
        return whole

    def _rules(self) -> list[ActiveRule]:
        every = self._faults.active.values()
        return [one for one in every if one.rule.point and one.rule.service == self._service]


def _as_metrics(figures: Mapping[str, float]) -> dict[str, float]:
    names = {name: name for name in _LEVELS} | {
        "cpu_s": "cpu_cores",
        "gc_collections": "gc_collections_per_s",
        "gc_ms": "gc_ms_per_s",
        **{f"{kind}_{n}": f"{kind}_{n}_per_s" for kind in _LIBRARIES for n in ("calls", "errors")},
    }
    metrics = {f"jvm_{names[name]}": value for name, value in figures.items() if name in names}
    for kind in _LIBRARIES:
        if calls := figures.get(f"{kind}_calls"):
            metrics[f"jvm_{kind}_latency_ms"] = figures.get(f"{kind}_busy_ms", 0) / calls
    return metrics
