"""What the configuration says about each service that this sidecar sees."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from meshsleuth.contracts.naming import OperationNamer

if TYPE_CHECKING:
    # A sidecar with no configuration file never pays for pydantic and JMESPath.
    from meshsleuth.contracts.config import Config
    from meshsleuth.sidecar.verdicts.checks import Checker

DEFAULT_DEADLINE_S = 30.0


@dataclass(slots=True)
class Policy:
    namer: OperationNamer = field(default_factory=OperationNamer)
    deadline_s: float = DEFAULT_DEADLINE_S
    background: frozenset[str] = frozenset()
    add_traceparent: bool = True
    checker: Checker | None = None
    foreground: frozenset[str] = frozenset()
    """Operations that the configuration names as ordinary ones, whatever they look like."""
    reads_logs: bool = True
    metrics_url: str | None = None
    routes: tuple[str, ...] = ()
    """Those that the namer was made with."""
    declines_tls: bool = False
    learns_fields: bool = True


class Policies(dict[str, Policy]):
    """By service. The configuration may spell a service's name in any letter case."""

    def __init__(self) -> None:
        self._configured: dict[str, Policy] = {}
        self.checks_matched: dict[str, bool] = {}
        """For every check in the file, also those of other services: has it met a call here?"""

    def __missing__(self, service: str) -> Policy:
        policy = self[service] = self._configured.get(service.lower()) or Policy()
        return policy

    @property
    def shortest_deadline_s(self) -> float:
        return min(
            [DEFAULT_DEADLINE_S, *(policy.deadline_s for policy in self._configured.values())]
        )

    def configure(
        self, config: Config, only: Iterable[str] | None, clock: Callable[[], float]
    ) -> None:
        """Replace the configuration. If that fails, the old one stays whole.

        A service keeps the names that it has learned, unless the file now names its operations
        otherwise.
        """
        from meshsleuth.sidecar.verdicts.checks import Checker, subject_of

        subjects = map(subject_of, config.checks)
        matched = {subject: self.checks_matched.get(subject, False) for subject in subjects}
        before = {name.lower(): policy for name, policy in self.items()}
        configured = {}
        for name in {*map(str.lower, config.service_names if only is None else only), *before}:
            service = config.service(name)
            checks = [check for check in config.checks if check.service.lower() == name]
            checked = [check.operation for check in checks if check.operation]
            named = (*checked, *service.background)
            # `{id}` needs no route. Any other operation that the file names must exist as written.
            routes = (*service.routes, *service.openapi, *(n for n in named if "{id}" not in n))
            old = before.get(name)
            namer = old.namer if old and old.routes == routes else OperationNamer(routes)
            for operation in named:
                namer.expect(operation)
            configured[name] = Policy(
                namer,
                service.deadline or DEFAULT_DEADLINE_S,
                frozenset(service.background),
                service.add_traceparent,
                Checker(checks, clock, matched) if checks else None,
                frozenset([*service.routes, *checked]),
                service.logs,
                service.metrics,
                routes,
                service.decline_tls,
                service.learn_fields,
            )
        self._configured, self.checks_matched = configured, matched
        self.update({name: configured[name.lower()] for name in self})


@lru_cache(maxsize=1)
def read_config(path: Path | None) -> Config:
    """`attach` gives each content a path of its own, so sidecars inherit the launcher's result."""
    from meshsleuth.contracts.config import Config, load_config

    importlib.import_module("meshsleuth.sidecar.verdicts.checks")
    return load_config(path) if path else Config()
