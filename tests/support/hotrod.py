"""Drive HotROD, which ignores our trace id and starts its own, and score what we made of it."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tests.support.harness import eventually, fetch, new_trace

USERS = 5
ONE_DISPATCH = {"frontend": 1, "customer": 1, "driver": 1, "route": 10}


def dispatch(stack, rounds):
    """Return the trace ids of five users' requests."""

    def user(_):
        sent = [new_trace() for _ in range(rounds)]
        for _, headers in sent:
            fetch(stack.port, "/dispatch?customer=123", headers=headers, timeout=60)
        return [trace for trace, _ in sent]

    with ThreadPoolExecutor(USERS) as pool:
        return [trace for traces in pool.map(user, range(USERS)) for trace in traces]


def whole_share(stack, rounds):
    """HotROD's own trace id, which each back end reports as an alias, is the ground truth."""

    def is_whole(trace):
        transaction = stack.transaction(trace)
        services = Counter(call["service"] for call in transaction["calls"])
        return services == ONE_DISPATCH and len(transaction["aliases"]) == 1

    traces = dispatch(stack, rounds)
    return sum(map(is_whole, traces)) / len(traces)


def first_suspects(stack, rounds):
    """Send traffic in a window of its own, and return the services that rank first in it."""
    boundary = int(time.time()) + 1
    eventually(lambda: time.time() > boundary + 0.1)
    start = datetime.fromtimestamp(boundary, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    sent = len(dispatch(stack, rounds))
    ranking = stack.totals_reach(f"start={start}", failed=sent)["ranking"]
    return [entry["service"] for entry in ranking if entry["rank"] == 1]


def break_each_back_end(stack, rounds):
    """Yield what was done to which service, and who was blamed."""
    for service in ("customer", "driver", "route"):
        stack.inject(kind="abort", service=service)
        yield "abort", service, first_suspects(stack, rounds)
        stack.api("/api/v1/faults", "DELETE")
    for service in ("route", "driver", "customer"):
        stack.compose("stop", service)
        eventually(lambda name=service: stack.service(name)["containers"][0]["state"] == "exited")
        yield "stop", service, first_suspects(stack, rounds)
        stack.compose("start", service)
        eventually(lambda name=service: stack.is_covered(name))
        eventually(lambda: b"Driver" in fetch(stack.port, "/dispatch?customer=123").body)
