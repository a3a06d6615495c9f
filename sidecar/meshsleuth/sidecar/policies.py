"""What the configuration says about each service that this sidecar sees."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from meshsleuth.sidecar.operations import OperationNamer

if TYPE_CHECKING:
    # A sidecar with no configuration file never pays for pydantic and JMESPath.
    from meshsleuth.contracts.config import Config
    from meshsleuth.sidecar.checks import Checker

DEFAULT_DEADLINE_S = 30.0
_NAMED_PLACEHOLDER = re.compile(r"\{(?!id\}|other\})")


@dataclass(slots=True)
class Policy:
    namer: OperationNamer = field(default_factory=OperationNamer)
    deadline_s: float = DEFAULT_DEADLINE_S
    background: frozenset[str] = frozenset()
    add_traceparent: bool = True
    checker: Checker | None = None


def policies_from(
    config: Config, is_relevant: Callable[[str], bool], clock: Callable[[], float]
) -> dict[str, Policy]:
    from meshsleuth.contracts.config import ServiceConfig
    from meshsleuth.sidecar.checks import Checker

    policies = {}
    for name in filter(is_relevant, {*config.services, *(c.service for c in config.checks)}):
        service = config.services.get(name, ServiceConfig())
        checks = [check for check in config.checks if check.service == name]
        # Only a route gives a placeholder a name, so a check that uses one implies that route.
        named = [check.operation or "" for check in checks] + service.background
        implied = filter(_NAMED_PLACEHOLDER.search, named)
        policies[name] = Policy(
            OperationNamer([*service.routes, *service.openapi, *implied]),
            service.deadline or DEFAULT_DEADLINE_S,
            frozenset(service.background),
            service.add_traceparent,
            Checker(checks, clock) if checks else None,
        )
    return policies
