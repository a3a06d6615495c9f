"""Count the database calls that are in the right transaction, with ten users on real stacks.

    python -m benchmarks.database_links [wordpress] [django] [--requests 1000]

The truth is a log that the application writes to a file: for each request, the trace id that it
was given, and when it made each call to its database or its cache. No call names its request.
A recorded call is right if its transaction's request logged a call with the same server and verb,
within whose time it lies. Each logged call excuses only one recorded call.
"""

import argparse
import codecs
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from benchmarks.support.site_stacks import PAGES, Site, running_site
from meshsleuth.compose.project import REDIS_SOCKET
from meshsleuth.contracts.records import BACKGROUND, Call, decode_batch
from tests.support.harness import eventually

USERS = 10
TARGET = 0.98
QUERY_LOG = "/tmp/queries.jsonl"
SERVERS = ("db", "redis")
CALLERS = {"wordpress": {"php": "requests"}, "django": {"web": "requests", "worker": "tasks"}}
SETTLE_S = 4
"""A task is recorded a second after its last call, and a record waits in its sidecar too."""

_BATCH = re.compile(rb'"XADD" "[^"]+" "\*" "batch" "(.*)"$')


class Logged(NamedTuple):
    server: str
    verb: str
    start_s: float
    end_s: float

    def explains(self, call: Call) -> bool:
        is_alike = (self.server, self.verb) == (call.service, call.operation.split()[0])
        return is_alike and self.start_s <= start_of(call) <= self.end_s


@dataclass
class Score:
    logged: int = 0
    right: int = 0
    links: Counter[str] = field(default_factory=Counter)
    wrong: Counter[str] = field(default_factory=Counter)

    @property
    def share(self) -> float:
        """A call that was never recorded is in no transaction, so it counts against us too."""
        return self.right / max(self.logged, self.links.total(), 1)

    def __add__(self, other: "Score") -> "Score":
        sums = (mine + getattr(other, name) for name, mine in vars(self).items())
        return Score(*sums)


def start_of(call: Call) -> float:
    """Containers share the monotonic clock, so this compares with the application's times."""
    return call.at_s - (call.duration_ms or 0) / 1000


def score(calls: list[Call], truth: dict[str, list[Logged]]) -> Score:
    result = Score(logged=sum(map(len, truth.values())))
    unmatched = {trace: list(logged) for trace, logged in truth.items()}
    for call in sorted(calls, key=start_of):
        link = call.shown_link if call.parent else "unlinked"
        result.links[link] += 1
        own = unmatched.get(call.trace, [])
        if match := next((one for one in own if one.explains(call)), None):
            own.remove(match)
            result.right += 1
        else:
            result.wrong[f"{call.service} {call.operation} ({link})"] += 1
    return result


def shifted(truth: dict[str, list[Logged]]) -> dict[str, list[Logged]]:
    """Give each request's calls to the one that began next: the wrong link that is hardest to see.

    What still counts as right then shows how often this benchmark overlooks a wrong link.
    """
    traces = sorted(filter(truth.get, truth), key=lambda trace: truth[trace][0].start_s)
    return {later: truth[earlier] for earlier, later in pairwise(traces)}


def read_truth(site: Site, since_s: float) -> dict[str, dict[str, list[Logged]]]:
    """Return each caller's calls by trace. A task's trace is that of the request that sent it."""
    lines = {
        caller: [json.loads(line) for line in site.run(caller, "cat", QUERY_LOG).splitlines()]
        for caller in CALLERS[site.kind]
    }
    every_line = [line for own in lines.values() for line in own]
    senders = {task: line["trace"] for line in every_line for task in line.get("published", ())}
    truth: dict[str, dict[str, list[Logged]]] = {caller: defaultdict(list) for caller in lines}
    for caller, own in lines.items():
        for line in own:
            logged = [Logged(*call) for call in line["calls"]]
            trace = senders[line["task"]] if "task" in line else line["trace"]
            truth[caller][trace] += [one for one in logged if one.start_s >= since_s]
    return truth


@contextmanager
def recorded_calls(site: Site) -> Iterator[list[Call]]:
    """Fill the list when the block ends. The API keeps only a sample, so this listens at Redis."""
    calls: list[Call] = []
    (redis,) = site.ours("redis")
    command = ["docker", "exec", redis, "redis-cli", "-s", REDIS_SOCKET, "monitor"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log) as monitor:
        try:
            eventually(log.tell)
            yield calls
        finally:
            monitor.terminate()
            monitor.wait()  # It shares the file's position with us.
        log.seek(0)
        for match in filter(None, map(_BATCH.search, log)):
            batch = decode_batch(codecs.escape_decode(match[1])[0])
            calls += [record for record in batch.records if isinstance(record, Call)]


def send(site: Site, requests: int) -> Counter[int | None]:
    """Ten users with no pause, so that every worker is busy and further requests wait."""
    with ThreadPoolExecutor(USERS) as users:
        statuses = Counter(users.map(site.visit, map(random.Random, range(requests))))
    if site.kind == "django":
        # The broker is empty once the worker has logged as many tasks as the shop has sent.
        eventually(lambda: tasks_left(site) == 0, timeout_s=120)
    time.sleep(SETTLE_S)
    return statuses


def tasks_left(site: Site) -> int:
    requests = map(json.loads, site.run("web", "cat", QUERY_LOG).splitlines())
    done = site.run("worker", "cat", QUERY_LOG).splitlines()
    return sum(len(request["published"]) for request in requests) - len(done)


def transactions(site: Site) -> int:
    totals = site.get("ranking?window=30m")["transactions"]
    return totals["passed"] + totals["failed"] + totals["incomplete"]


def stray_entry(call: Call) -> str | None:
    """Name a call that begins a transaction, though no user sent it."""
    is_entry = not (call.parent or call.flags & BACKGROUND)
    return f"{call.service} {call.operation}" if is_entry and call.service != "nginx" else None


def measure(kind: str, requests: int) -> bool:
    with running_site(kind, QUERY_LOG=QUERY_LOG) as site:
        send(site, 10 * USERS)  # Each worker opens the connections that it keeps.
        before = transactions(site)
        with recorded_calls(site) as calls:
            since_s = time.monotonic()
            statuses = send(site, requests)
        with suppress(AssertionError):
            eventually(lambda: transactions(site) - before >= requests, timeout_s=15)
        counted, truth = transactions(site) - before, read_truth(site, since_s)

    print(f"{kind}: {requests} requests, {counted} transactions. Statuses: {dict(statuses)}")
    for name, count in Counter(map(stray_entry, calls)).items():
        if name:
            print(f"  {count} transactions began at {name}")
    scores, controls = {}, {}
    for caller, name in CALLERS[kind].items():
        own = [call for call in calls if call.caller == caller and call.service in SERVERS]
        scores[name], controls[name] = score(own, truth[caller]), score(own, shifted(truth[caller]))
    total = sum(scores.values(), Score())
    print(f"  {'calls of':10}  logged  recorded    right  observed  inferred  unlinked")
    for name, one in (scores | {"all": total}).items():
        recorded = one.links.total()
        shares = [
            one.links[link] / max(recorded, 1) for link in ("observed", "inferred", "unlinked")
        ]
        columns = "".join(f"{share:10.1%}" for share in shares)
        print(f"  {name:10}{one.logged:8}{recorded:10}{one.share:9.2%}{columns}")
    for name, one in scores.items():
        print(f"  control: {controls[name].share:.1%} of {name}' calls pass with a shifted truth")
        for call, count in one.wrong.most_common(6):
            print(f"  wrong, of {name}: {count} times {call}")
    return counted == requests and total.share >= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stacks", nargs="*", choices=list(PAGES))
    parser.add_argument("--requests", type=int, default=1000)
    options = parser.parse_args()
    results = [measure(kind, options.requests) for kind in options.stacks or PAGES]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
