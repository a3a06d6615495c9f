"""The spectrum paper's experiment: mutate one service at a time, and see whether it ranks first.

    python -m benchmarks.mutants [--no-checks | CHECKS.yaml]

Scripted users compare each answer with that of the unchanged stack, as a load test's assertions
would, and leave at the first difference. A mutant is *visible* if its service gives another status
or another shape of response, or makes other calls, than it did at the same step without the change.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.support.conduct import take_notes
from benchmarks.support.demo_rig import SOURCES, DemoRig, moment, next_second
from benchmarks.support.mutators import mutants_of
from benchmarks.support.scoring import hit
from tests.support.harness import Mesh, eventually, fetch, new_trace

CHECKS = Path(__file__).with_name("mutant_checks.yaml")
ROUNDS = 3
PORTFOLIO = ("/portfolio", None)


def trade(path, stock, quantity):
    return path, {"stock": stock, "quantity": quantity}


def exchange(currency, amount):
    return "/exchange", {"currency": currency, "amount": amount}


def scripts(round_number):
    stock = round_number % 4 + 1
    yield [("/market", None), ("/healthz", None), PORTFOLIO]
    yield [trade("/buy", stock, 5), trade("/sell", stock, 2), trade("/sell", stock, 3), PORTFOLIO]
    yield [trade("/buy", stock, 100), trade("/buy", stock, 0), trade("/buy", stock, 101)]
    yield [trade("/sell", stock, 1), trade("/buy", 9, 1), PORTFOLIO]
    yield [exchange("EUR", 1000 + round_number), exchange("GBP", 500_000), PORTFOLIO]
    yield [exchange("JPY", 10), exchange("EUR", 0), exchange("EUR", 500_001)]
    yield [("/register", "own"), ("/login", "wrong"), ("/logout", "session"), PORTFOLIO]


def run_users(rig, expected=None):
    """Return each step's answer and notes, and how many transactions there were and failed."""
    answers, notes, rejected, sent = {}, {}, [], 0
    everyone = (script for number in range(ROUNDS) for script in scripts(number))
    for user, script in enumerate(everyone):
        own, session = {"name": f"user-{user:02}", "password": "right"}, "none"
        for step, (path, body) in enumerate([("/register", "own"), ("/login", "own"), *script]):
            wrong = own | {"password": "wrong"}
            named = {"own": own, "wrong": wrong, "session": {"session": session}}
            body = named[body] if isinstance(body, str) else body
            trace, headers = new_trace()
            headers["X-Session"] = session
            reply = fetch(rig.door, path, "POST" if body else "GET", body, headers)
            sent += path != "/healthz"
            answer = reply.json if reply.status == 200 else None
            if isinstance(answer, dict) and isinstance(answer.get("session"), str):
                session, answer["session"] = answer["session"], "any"
            if isinstance(answer, dict) and answer.get("account"):
                answer["account"] = "any"
            answers[user, step] = reply.status, answer
            notes[user, step] = take_notes(rig.notes)
            if expected and answers[user, step] != expected[user, step]:
                rejected += [{"transaction": trace, "verdict": "fail"}] * (path != "/healthz")
                break
    rig.mesh.api("/api/v1/verdicts", "POST", {"items": rejected})
    return answers, notes, sent, len(rejected)


def run(rig, expected, baseline, **changed_sources):
    rig.start(**changed_sources)
    start_s = next_second()
    _, notes, sent, rejected = run_users(rig, expected)
    end_s = next_second()

    def counted():
        totals = rig.ranking(start_s, end_s, method="ochiai")["transactions"]
        return totals["passed"] + totals["failed"] == sent and totals["failed"] >= rejected

    eventually(counted)
    methods = ("origin", "ochiai")
    return *(rig.ranking(start_s, end_s, method=m, baseline=baseline) for m in methods), notes


def cause_of_miss(ranking, service):
    first = [entry for entry in ranking["ranking"] if entry["rank"] == 1]
    if any(entry["service"] == service for entry in first):
        return "tied for first with services that always run with it"
    if any(entry["service"] == service for entry in ranking["ranking"]):
        return "listed, but not first"
    return "not listed: its own calls look as usual"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="?", type=Path, default=CHECKS)
    parser.add_argument("--no-checks", action="store_true")
    options = parser.parse_args()
    config = None if options.no_checks else options.checks.read_text()
    made, failing, hits, ochiai_hits, misses = (Counter() for _ in range(5))
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        rig = DemoRig(mesh, config)
        try:
            start_s = next_second()
            for _ in range(3):
                rig.start()
                expected, usual_notes, *_ = run_users(rig)
            baseline = f"{moment(start_s)}/{moment(next_second())}"
            assert not run(rig, expected, baseline)[0]["transactions"]["failed"]
            for service, source in SOURCES.items():
                for mutant in mutants_of(source):
                    origin, ochiai, notes = run(rig, expected, baseline, **{service: mutant.source})
                    is_visible = any(
                        own.get(service) != usual_notes[step].get(service)
                        for step, own in notes.items()
                    )
                    kinds = [mutant.kind, "~all", *["~visible"] * is_visible]
                    made.update(kinds)
                    if not origin["transactions"]["failed"]:
                        continue
                    failing.update(kinds)
                    hits.update(dict.fromkeys(kinds, share := hit(origin, service)))
                    ochiai_hits.update(dict.fromkeys(kinds, hit(ochiai, service)))
                    if share < 1:
                        misses[cause_of_miss(origin, service)] += 1
                        top = origin["ranking"][0]
                        print(f"{service}:{mutant.line} {mutant.change[:90]}", flush=True)
                        print(f"    {share:.2f}, {top['service']}: {top['why']}")
        finally:
            rig.stop()
    print(f"\n{'mutator':20}{'made':>6}{'fail':>6}{'origin':>8}{'ochiai':>8}")
    for kind in sorted(made):
        shares = (f"{right[kind] / max(failing[kind], 1):8.1%}" for right in (hits, ochiai_hits))
        print(f"{kind.lstrip('~'):20}{made[kind]:6}{failing[kind]:6}{''.join(shares)}")
    for cause, count in misses.most_common():
        print(f"{count:4} {cause}")


if __name__ == "__main__":
    main()
