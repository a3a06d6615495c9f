"""Find plug-ins: our own by their module, and others' by their entry points."""

import difflib
import pkgutil
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import entry_points

from meshsleuth.common.errors import UserError
from meshsleuth.injectors.base import Injector
from meshsleuth.injectors.connectors import Connector


class Registry[Plugin]:
    def __init__(self, kind: str, base: type, own: Mapping[str, str]) -> None:
        self._kind = kind
        self._base = base
        self._own = own

    @cached_property
    def _references(self) -> dict[str, str]:
        found = entry_points(group=f"meshsleuth.{self._kind}s")
        return {**self._own, **{one.name: one.value for one in found if one.name not in self._own}}

    @property
    def names(self) -> list[str]:
        return list(self._references)

    def __getitem__(self, name: str) -> type[Plugin]:
        if name not in self._references:
            nearest = difflib.get_close_matches(name.lower(), self.names, n=1)
            hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
            raise UserError(f"there is no such {self._kind}. {hint}Known: {', '.join(self.names)}.")
        try:
            plugin: type[Plugin] = pkgutil.resolve_name(self._references[name])
            if not issubclass(plugin, self._base):
                raise TypeError(f"it is no subclass of {self._base.__name__}")
        except Exception as error:
            raise UserError(
                f"the {self._kind} {name!r} does not load: {error!r}. Mend or remove its package."
            ) from None
        return plugin

    def working(self) -> dict[str, type[Plugin]]:
        """Leave out those that do not load, which must not stop a plan that never names them."""
        plugins = {}
        for name in self.names:
            try:
                plugins[name] = self[name]
            except UserError:
                continue
        return plugins


INJECTORS = Registry[Injector](
    "injector",
    Injector,
    {
        "mesh": "meshsleuth.injectors.mesh:Mesh",
        "docker": "meshsleuth.injectors.docker:Docker",
        "kubernetes": "meshsleuth.injectors.kubernetes:Kubernetes",
        "pumba": "meshsleuth.injectors.pumba:Pumba",
        "istio": "meshsleuth.injectors.istio:Istio",
        "aws-fis": "meshsleuth.injectors.aws_fis:AwsFis",
        "command": "meshsleuth.injectors.command:Command",
    },
)
CONNECTORS = Registry[Connector](
    "connector",
    Connector,
    {
        "docker": "meshsleuth.injectors.connectors:Local",
        "docker-ssh": "meshsleuth.injectors.connectors:DockerOverSsh",
        "ssh": "meshsleuth.injectors.connectors:Ssh",
    },
)
