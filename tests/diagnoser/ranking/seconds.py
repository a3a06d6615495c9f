"""Rank a window that is written out second by second, with its samples and events."""

from typing import NamedTuple

from meshsleuth.contracts.records import Sample, Saturation
from meshsleuth.diagnoser.counts.tallies import Slice, Tally, profile_of, tally_of
from meshsleuth.diagnoser.ingest.changes import ChangeLog
from meshsleuth.diagnoser.ranking.answer.report import Diagnosis
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from tests.diagnoser.records import assembled

START_S = 1000


class Second(NamedTuple):
    trees: list = ()
    samples: list = ()


def sample(service, queues=None, cpu_cores=0.0, **waits):
    resources = {"cpu_cores": cpu_cores}
    seen = {"instance": f"{service}-1", "saturation": Saturation(**waits), "queues": queues or {}}
    return Sample(service, "a", 0, 1, 0, 0, {}, resources, **seen)


def ranked(seconds, usual, events=(), until=None, **question):
    """`until` is the number of seconds in the window. The rest come after it."""
    slices, transactions = [], []
    for at_s, second in enumerate(seconds, START_S):
        log, own = ChangeLog(), assembled(second.trees, at_s, 1000)
        for one in second.samples:
            log.note_sample(one)
        (tally := tally_of(own)).add(log.take().tallies[0])
        slices.append(Slice(at_s, at_s + 1, tally))
        transactions += own
    until = until or len(seconds)
    total = Tally()
    for part in slices[:until]:
        total.add(part.tally)
    evidence = Evidence(
        Question(**question),
        total,
        profile_of(total),
        failed=[one for one in reversed(transactions) if one.verdict == "fail"],
        baseline=profile_of(tally_of(assembled(usual * 50))),
        slices=slices[:until],
        later=slices[until:],
        events=events,
        bounds_s=(START_S, START_S + until),
    )
    return Diagnosis(evidence).report([one for one in transactions if one.verdict == "pass"])
