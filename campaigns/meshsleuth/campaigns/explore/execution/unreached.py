"""Which of the services and operations that the diagnoser knows got no call."""

import math

from meshsleuth.campaigns.execution.workload_stats import window_between
from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.api.exploration import Unreached
from meshsleuth.contracts.api.services import Services
from meshsleuth.contracts.naming.spelling import NOT_FOUND_OPERATION, OTHER_OPERATION, fills_in

_KNOWN_FROM = "24h"


def not_reached(diagnoser: Client, start_s: float, end_s: float) -> list[Unreached]:
    # Counts are by the second, and the first also holds what came before the workload.
    window = window_between(math.ceil(start_s), end_s + 2)
    reached = {
        service.name: [one.name for one in service.operations if one.calls]
        for service in diagnoser.get("/api/v1/services", Services, **window).items
    }
    found = []
    for service in diagnoser.get("/api/v1/services", Services, window=_KNOWN_FROM).items:
        if not (names := reached.get(service.name)):
            found.append(Unreached(service=service.name, operation=None))
            continue
        found += [
            Unreached(service=service.name, operation=one.name)
            for one in service.operations
            if one.calls and one.name not in (NOT_FOUND_OPERATION, OTHER_OPERATION)
            if not any(fills_in(one.name, name) for name in names)
        ]
    return found
