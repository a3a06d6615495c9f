"""Say whether a finding is confined to some replicas of its service, or to one image."""

from collections import Counter
from typing import NamedTuple

from meshsleuth.common.wording import counted, listed
from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.diagnoser.counts.likelihood import log_likelihood_ratio
from meshsleuth.diagnoser.counts.tallies import INVOLVED_INSTANCE, ORIGIN_INSTANCE
from meshsleuth.diagnoser.ranking.answer.facts import Shown
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding

_NEEDED_RATIO = 4.0
_STRAY = 0.1
"""A replica is spared if it shows the finding this much less often than the worst one does."""


class Replicas(NamedTuple):
    affected: list[str]
    spared: list[str]
    """Empty if the finding is in all, or if that cannot be told."""

    def sentence(self) -> str:
        if not self.spared:
            return ""
        others = counted(len(self.spared), "other replica")
        verb = "shows" if len(self.affected) == 1 else "show"
        return f" Only {listed(self.affected)} {verb} this, and not the {others}."


def replicas_of(finding: Finding, shown: Shown, evidence: Evidence) -> Replicas:
    slices = evidence.slices_of(finding.episode) if finding.episode else []
    tallies = [part.tally for part in slices] or [evidence.tally]
    served: Counter[str] = Counter()
    hits: Counter[str] = Counter()
    for tally in tallies:
        for one in tally.involvements(INVOLVED_INSTANCE):
            if one.service == finding.service and one.operation:
                served[one.operation] += one.transactions
        # Once its transactions are no longer kept, only the counts are left.
        for origin in tally.origins(ORIGIN_INSTANCE) if finding.explains and not shown else ():
            if origin.service == finding.service and origin.operation:
                hits[origin.operation] += origin.transactions
    for _, calls in shown:
        hits.update({c.instance for c in calls if c.service == finding.service and c.instance})
    everyone = sorted({*served, *hits, *finding.instances})
    if finding.instances:
        affected = sorted({*finding.instances, *hits})
        return Replicas(affected, [name for name in everyone if name not in affected])
    rates = {name: hits[name] / max(served[name], hits[name], 1) for name in everyone}
    affected = [name for name in everyone if rates[name] > _STRAY * max(rates.values())]
    share = sum(served[name] for name in affected) / max(1, served.total())
    shown_there = sum(hits[name] for name in affected)
    if 0 < share < 1 and log_likelihood_ratio(shown_there, hits.total(), share) >= _NEEDED_RATIO:
        return Replicas(affected, [name for name in everyone if name not in affected])
    return Replicas(everyone, [])


def image_facts(replicas: Replicas, evidence: Evidence) -> list[Fact]:
    images = {event.instance: event.image for event in evidence.events if event.image}
    bad, good = ({images.get(name) for name in side} for side in replicas)
    if not good or None in bad | good or bad & good:
        return []
    names = [listed(sorted(map(str, side))) for side in (bad, good)]
    text = f"only the replicas with the image {names[0]} show this. The others run {names[1]}"
    return [Fact(kind="event", text=text)]
