"""Whatever happens in a window, all detectors together give a sound answer."""

import random

import pytest

from meshsleuth.contracts.fleet.events import Event
from meshsleuth.contracts.records import ABANDONED, CHECKED, ORPHAN
from tests.diagnoser.ranking.seconds import START_S, Second, ranked, sample
from tests.diagnoser.records import tree

CALLEES = {"web": ["orders", "db"], "orders": ["db", "prices"], "prices": [], "db": []}
TROUBLES = [
    {"phase": "exception", "status": 500, "reason": "status 500"},
    {"phase": "exception", "exception": "KeyError: 'a'", "link": "inferred"},
    {"phase": "no_response", "flags": ABANDONED, "reason": "gave up after 20 ms"},
    {"phase": "content", "flags": CHECKED},
    *({"own_ms": ms} for ms in (60, 900, 8000)),
    {"gap_ms": 300},
    {"status": 429},
    {"fields": ("$ null",), "response_bytes": 4},
    {"flags": ORPHAN},
    {"repeats": 9},
    {"repeats": 0},
]
WAITS = [
    {},
    {"unaccepted_connections": 3},
    {"throttled_share": 1.0},
    {"host_cores": 2, "host_busy_share": 1.0, "host_waiting_per_core": 3.0},
    {"queues": {"jobs": (5, 0)}},
]


def request(rng, troubles, service="web"):
    own = [
        trouble for place, share, trouble in troubles if place == service and rng.random() < share
    ]
    details = {"fields": ("$ object", "$.a number"), "response_bytes": 40} | (own[0] if own else {})
    below = [request(rng, troubles, to) for to in CALLEES[service] * details.pop("repeats", 1)]
    if any(child.phase for child in below) and rng.random() < 0.8:
        details.setdefault("phase", "exception")
    names = {
        "operation": rng.choice(["GET /a", "POST /b"]),
        "instance": f"{service}-{rng.randint(1, 2)}",
    }
    return tree(service, *below[:10], **names, **details)


def window(rng):
    seconds, events = [], []
    for _ in range(3):
        places = rng.choices(list(CALLEES), k=rng.randint(0, 2))
        troubles = [(place, rng.choice([0.1, 0.5, 1]), rng.choice(TROUBLES)) for place in places]
        samples = [sample(service, **rng.choice(WAITS)) for service in CALLEES]
        kind, place = rng.choice(["exited", "memory_kill", "deployed"]), rng.choice(list(CALLEES))
        events.append(Event(START_S + len(seconds), kind, place, f"{place}-1", "changed", kind))
        for _ in range(rng.randint(1, 6)):
            seconds.append(
                Second([request(rng, troubles) for _ in range(rng.randint(0, 4))], samples)
            )
    return seconds, events


@pytest.mark.parametrize("seed", range(40))
def test_an_answer_is_in_order_and_its_figures_are_possible(seed):
    rng = random.Random(seed)
    seconds, events = window(rng)
    usual = [request(rng, []) for _ in range(4)]
    by = rng.choice(["operation", "service", "instance"])

    ranking = ranked(seconds, usual, events, by=by, hints=rng.random() < 0.5)

    entries, totals = ranking.ranking, ranking.transactions
    scores = [entry.score for entry in entries]
    assert scores == sorted(scores, reverse=True)
    assert all(0 <= score <= 1 for score in scores)
    assert len({(e.service, e.operation, e.instance) for e in entries}) == len(entries)
    assert (ranking.status == "suspects") == any(entry.role == "culprit" for entry in entries)
    assert ranking.status == "suspects" or not totals.failed
    assert all(entry.explains <= totals.failed for entry in entries)
    assert all(
        ranking.start <= entry.since <= ranking.end
        for entry in entries
        if entry.symptom == "wrong_value"
    )
