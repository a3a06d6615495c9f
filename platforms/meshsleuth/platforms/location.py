"""Where a stack is, as a command line or a plan says it, and so which platform it runs on."""

import os
import pkgutil
import shlex
from dataclasses import dataclass

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import DEFAULT_URL, Client
from meshsleuth.platforms.base import Platform, Report, RunCommand

# By name, since they build on this package, and each takes a while to import.
_COMPOSE = "meshsleuth.compose.platform:ComposePlatform"
_KUBERNETES = "meshsleuth.kubernetes.platform:KubernetesPlatform"


class NotAttachedError(UserError):
    """The stack is there, and has no diagnoser."""


def conflict_among(
    project: str | None, namespace: str | None, context: str | None, spelling: str
) -> str | None:
    """Say why these name no one stack. `spelling` is the format of a flag, or of a plan's key."""
    spelt = spelling.format
    if project and namespace is not None:
        return (
            f"{spelt('project')} is for compose, and {spelt('namespace')} for Kubernetes. Drop one"
        )
    if context and namespace is None:
        return f"{spelt('context')} names a Kubernetes cluster. Add {spelt('namespace')}"
    return None


@dataclass(frozen=True)
class Location:
    url: str | None = None
    """Of its diagnoser. A stack's name counts for more."""
    project: str | None = None
    namespace: str | None = None
    context: str | None = None

    def __post_init__(self) -> None:
        if problem := conflict_among(self.project, self.namespace, self.context, "--{}"):
            raise UserError(f"{problem}.")
        if self.namespace == "":
            raise UserError("--namespace is empty. Name the namespace that the stack runs in.")

    @property
    def name(self) -> str | None:
        return self.namespace or self.project

    @property
    def names(self) -> dict[str, str]:
        """By the flags that give them."""
        names = {"project": self.project, "namespace": self.namespace, "context": self.context}
        return {flag: name for flag, name in names.items() if name}

    @property
    def flags(self) -> str:
        """What to add to a command so that it finds this stack, with a space before it."""
        values = self.names
        # The usual address needs no flag, unless the variable would lead elsewhere.
        addresses = {self.url, os.environ.get("MESHSLEUTH_URL") or DEFAULT_URL}
        if self.url and not self.name and addresses != {DEFAULT_URL}:
            values = {"url": self.url}
        return "".join(f" --{flag} {shlex.quote(value)}" for flag, value in values.items())

    def platform(self, report: Report = lambda _: None, run: RunCommand | None = None) -> Platform:
        kind: type[Platform] = pkgutil.resolve_name(_KUBERNETES if self.namespace else _COMPOSE)
        return kind(self, report, run)

    def connect(self, report: Report | None = None) -> Client:
        """A command that will change the stack gives `report`, to say first which one that is."""
        if not self.name:
            return Client(self.url or DEFAULT_URL)
        if report:
            self.platform(report).announce()
        return self.platform().diagnoser()
