"""Count the healthy runs in which a ranking names a culprit.

    python -m benchmarks.false_alarms [PATTERN_OR_STACK ...]

Four patterns of traffic that look like a slowdown run behind real sidecars, several at a time. The
WordPress and Django stacks run as they are, and on a host that becomes short of CPU. Each run
starts with no baseline, and is asked every two seconds. A culprit in any answer counts against it.
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web

from benchmarks.support.site_stacks import PAGES, running_site
from tests.support.harness import Mesh, fetch
from tests.support.servers import App

ROUNDS, AT_ONCE = 4, 4
CALM_RUNS, STARVED_RUNS = 14, 4
USERS, PAUSE_S = 10, 1.0
LEARNING_S, JUDGED_S, ASK_EVERY_S = 6, 8, 2


def serve(app, path, answer):
    """`answer` takes the query, and gives the seconds to wait and the body."""

    async def handle(request):
        seconds, body = answer(request.query)
        await asyncio.sleep(seconds)
        return web.json_response(body)

    app.routes[path] = handle


def send(door, paths, users=2, pause_s=0.02):
    def one(path):
        fetch(door, path)
        time.sleep(pause_s)

    with ThreadPoolExecutor(users) as pool:
        list(pool.map(one, paths))


def slow_start(app, door, rng):
    """300 ms for the first 60 calls, a pause, and then 3 ms."""
    serve(app, "/page", lambda _: (0.3 if len(app.seen) <= 60 else 0.003, {}))
    send(door, ["/page"] * 60, users=rng.choice([3, 6]))
    time.sleep(rng.uniform(2, 5))
    send(door, ["/page"] * 300)


def long_polls(app, door, rng):
    """News comes every 50 ms or so, and then only every second or two."""
    target = rng.choice(["/socket.io/?EIO=4&transport=polling&sid=a", "/v1/kv/a?index=7&wait=5m"])
    mean_s = [0.05]
    serve(app, target.partition("?")[0], lambda _: (mean_s[0] * rng.uniform(0.5, 1.5), {}))
    send(door, [target] * 200, users=3, pause_s=0)
    mean_s[0] = rng.uniform(1, 2)
    send(door, [target] * 30, users=6, pause_s=0)


def large_queries(app, door, rng):
    """Large queries go from 2% of the calls to 30%."""

    def answer(query):
        rows = int(query["limit"])
        return 0.003 + rows / 10_000 * rng.uniform(0.8, 1.5), [{"id": n} for n in range(rows)]

    serve(app, "/search", answer)
    for share in (0.02, 0.3):
        limits = [rng.randint(600, 1200) if rng.random() < share else 10 for _ in range(200)]
        send(door, [f"/search?limit={limit}" for limit in limits])


def smoke_test(app, door, rng):
    """A few items that are in the cache, and then real users, who mostly miss it."""
    cached = {"1", "2", "3"}

    def answer(query):
        is_hit = query["id"] in cached
        cached.add(query["id"])
        return 0.002 if is_hit else rng.uniform(0.03, 0.08), {"name": "an item"}

    serve(app, "/item", answer)
    send(door, [f"/item?id={rng.randint(1, 3)}" for _ in range(rng.choice([20, 60, 120]))])
    time.sleep(3)
    send(door, [f"/item?id={rng.randint(1, 400)}" for _ in range(250)], users=4)


PATTERNS = {one.__name__: one for one in (slow_start, long_polls, large_queries, smoke_test)}


def culprits(api, query):
    ranking = api.get(f"ranking?{urlencode(query)}")
    return ranking, [entry for entry in ranking["ranking"] if entry["role"] == "culprit"]


def run_pattern(name, seed):
    """Return each run's first false culprit, or None."""
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh, ExitStack() as stack:
        apps = {f"run{n}": stack.enter_context(App()) for n in range(AT_ONCE)}
        doors = {service: mesh.add_sidecar(service, app.port)[0] for service, app in apps.items()}
        mesh.wait_until_ready()
        blamed = dict.fromkeys(apps)
        pool = stack.enter_context(ThreadPoolExecutor(AT_ONCE))
        runs = [
            pool.submit(PATTERNS[name], app, doors[service], random.Random(f"{seed}{service}"))
            for service, app in apps.items()
        ]
        is_running = True
        while is_running:
            is_running = not all(run.done() for run in runs)
            time.sleep(ASK_EVERY_S)
            for entry in culprits(mesh, {"window": "1m"})[1]:
                blamed[entry["service"]] = blamed[entry["service"]] or entry["why"]
        for run in runs:
            run.result()
        return list(blamed.values())


@contextmanager
def busy_loops(count):
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def run_on_stack(site, loops):
    """Return the first false culprit or None, and whether the host was called saturated."""
    site.api("/api/v1/baseline", "DELETE")
    query = {"start": datetime.now(UTC).isoformat()}
    time.sleep(LEARNING_S)
    blamed, is_saturated = None, False
    with busy_loops(loops):
        for _ in range(JUDGED_S // ASK_EVERY_S):
            time.sleep(ASK_EVERY_S)
            ranking, found = culprits(site, query)
            blamed = blamed or next((entry["why"] for entry in found), None)
            is_saturated |= ranking["quality"]["host_saturated"]
    time.sleep(ASK_EVERY_S if loops else 0)
    return blamed, is_saturated


def all_runs(chosen):
    for name in filter(chosen.__contains__, PATTERNS):
        for seed in range(ROUNDS):
            yield from ((name, blamed) for blamed in run_pattern(name, seed))
    for stack in filter(chosen.__contains__, PAGES):
        with running_site(stack) as site, site.users(USERS, PAUSE_S / 2):
            for _ in range(CALM_RUNS):
                yield stack, run_on_stack(site, 0)[0]
            for run in range(STARVED_RUNS):
                blamed, is_saturated = run_on_stack(site, (3 + run) * os.cpu_count())
                print(f"    the answer {'names' if is_saturated else 'DOES NOT NAME'} the host")
                yield f"{stack}, short of CPU", blamed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = [*PATTERNS, *PAGES]
    parser.add_argument("only", nargs="*", choices=names, metavar="PATTERN_OR_STACK")
    runs, alarms = Counter(), Counter()
    for name, blamed in all_runs(parser.parse_args().only or names):
        runs[name] += 1
        if blamed:
            alarms[name] += 1
            print(f"{name}: {blamed}", flush=True)
    for name, count in runs.items():
        print(f"{name:26}{alarms[name]:3} of {count}")
    print(f"{alarms.total()} of {runs.total()} healthy runs had a culprit.")


if __name__ == "__main__":
    main()
