"""The method `ochiai`: every component that took part is a suspect, and no detector is asked."""

from collections import defaultdict
from functools import partial

from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.counts.tallies import Component, Tally
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding
from meshsleuth.diagnoser.ranking.scoring import Suspect
from meshsleuth.diagnoser.ranking.spectra import Spectra
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled


def ochiai_suspects(evidence: Evidence) -> list[Suspect]:
    question = evidence.question
    by_instance = question.by == "instance"
    spectra = Spectra(evidence.tally, question.by, question.counted)
    twins = {} if by_instance else _twins(spectra, evidence.tally)
    involved: dict[int, dict[Component, Call]] = {}

    def took_part(component: Component, transaction: Assembled) -> list[Call]:
        if id(transaction) not in involved:
            calls = transaction.calls.values() if transaction.outcome in question.counted else ()
            involved[id(transaction)] = {
                key: call
                for call in calls
                for key in (
                    question.component(call.service, call.operation),
                    (call.service, call.instance),
                )
            }
        return [call] if (call := involved[id(transaction)].get(component)) else []

    suspects = []
    for component, spectrum in sorted(spectra.items(), key=lambda item: name_of(item[0])):
        if spectrum.involved:
            instance = component[1] if by_instance else None
            why = (
                f"{instance or name_of(component)} took part in {spectrum.failed:,} of the "
                f"{spectra.all_failed:,} failed transactions, "
                f"and in {spectrum.passed:,} that passed."
            )
            finding = Finding(
                question.component(*component),
                "failures",
                "culprit",
                why,
                shown_by=partial(took_part, component),
                group=twins.get(component, ()),
            )
            suspects.append(Suspect(finding, spectra.ochiai(component), instance))
    return sorted(suspects, key=lambda suspect: -suspect.score)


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
