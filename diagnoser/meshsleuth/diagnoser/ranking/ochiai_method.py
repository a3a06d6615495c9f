"""The method `ochiai`: every component that took part is a suspect, and no detector is asked."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from meshsleuth.diagnoser.counts.tallies import Component, Tally
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.spectra import Spectra
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled


def ochiai_findings(evidence: Evidence) -> Iterator[Finding]:
    spectra, question = evidence.spectra, evidence.question
    twins = _twins(spectra, evidence.tally)
    involved: dict[int, set[Component]] = {}

    def took_part(component: Component, transaction: Assembled) -> bool:
        if id(transaction) not in involved:
            calls = transaction.calls.values() if transaction.outcome in question.counted else ()
            involved[id(transaction)] = {question.component(c.service, c.operation) for c in calls}
        return component in involved[id(transaction)]

    for component, spectrum in list(spectra.items()):
        if spectrum.involved:
            why = (
                f"{name_of(component)} took part in {spectrum.failed:,} of the "
                f"{spectra.all_failed:,} failed transactions, "
                f"and in {spectrum.passed:,} that passed."
            )
            yield Finding(
                component,
                "failures",
                "culprit",
                why,
                blamed_failures=spectrum.failed,
                shown_by=partial(took_part, component),
                group=twins.get(component, ()),
            )


def _twins(spectra: Spectra, tally: Tally) -> dict[Component, list[Component]]:
    """Group the suspects that took part in exactly the same transactions."""
    rows: dict[Component, set[int]] = defaultdict(set)
    for number, row in enumerate(tally.rows()):
        for service, operation in row.operations:
            rows[service, operation if spectra.by == "operation" else None].add(number)
    groups: dict[frozenset[int], list[Component]] = defaultdict(list)
    for component in sorted(component for component in rows if spectra[component].failed):
        groups[frozenset(rows[component])].append(component)
    return {c: group for group in groups.values() for c in group}
