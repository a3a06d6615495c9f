"""The known targets and injectors: ours in `data/`, and a user's on top."""

import fnmatch
import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from meshsleuth.common.files.yaml_files import read_document, read_model
from meshsleuth.injectors.advisor.findings import Indicator

_DATA = Path(__file__).with_name("data")
_SHAPES: dict[Indicator, str] = {
    "commands": r"{}(?: .*)?",
    "modules": r"(?:.*\.)?{}",
    "roles": r"(?:.*[./])?{}",
    "images": r"(?:.*/)?{}",
    "kinds": r"(?:.*/)?{}",
}
"""What may surround a pattern: arguments, a collection, a registry, an API group."""


def _known_target(name: str, info: ValidationInfo) -> str:
    if name not in (known := info.context or ()):
        raise ValueError(
            f"there is no target {name!r}. Define it under 'targets', "
            f"or use one of: {', '.join(sorted(known))}"
        )
    return name


type TargetName = Annotated[str, AfterValidator(_known_target)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Target(_Entry):
    implies: list[TargetName] = []
    commands: list[str] = []
    modules: list[str] = []
    roles: list[str] = []
    packages: list[str] = []
    images: list[str] = []
    facts: list[str] = []
    kinds: list[str] = []
    labels: list[str] = []
    resources: list[str] = []
    formats: list[Literal["compose", "dockerfile", "helm"]] = []

    def is_shown_by(self, indicator: Indicator, value: str) -> bool:
        pattern = self._patterns.get(indicator)
        return bool(pattern and pattern.fullmatch(value))

    @cached_property
    def _patterns(self) -> dict[Indicator, re.Pattern[str]]:
        return {
            indicator: _compile(indicator, globs)
            for indicator in get_args(Indicator.__value__)
            if (globs := getattr(self, indicator))
        }


class Paper(_Entry):
    title: str
    url: str | None = None


class Campaign(_Entry):
    """How our campaigns run an injector."""

    injector: str
    acts_on: Literal[
        "http-service",
        "java-service",
        "container",
        "workload",
        "kubernetes-service",
        "ec2-instances",
    ]
    note: str | None = None
    """What the user must see to before a run. It heads the plan."""
    faults: dict[str, dict[str, str | int | float]] = Field(min_length=1)
    """A plan's fault for each kind. The first is the default."""


class Injector(_Entry):
    description: str = ""
    url: str
    paper: Paper | None = None
    faults: list[Annotated[str, AfterValidator(str.lower)]] = Field(min_length=1)
    all: list[TargetName] = []
    any: list[TargetName] = []
    campaign: Campaign | None = None

    @model_validator(mode="after")
    def _needs_a_target(self) -> Self:
        if not (self.all or self.any):
            raise ValueError("name the targets that it needs under 'all' or 'any'")
        return self

    def suits(self, targets: Collection[str]) -> bool:
        has_any = not self.any or not set(self.any).isdisjoint(targets)
        return has_any and set(self.all).issubset(targets)


class _File(_Entry):
    version: Literal[1] = 1
    targets: dict[str, Target] = {}
    injectors: dict[str, Injector | None] = {}


class Catalogue(NamedTuple):
    targets: dict[str, Target]
    injectors: dict[str, Injector]

    def extended_by(self, path: Path) -> "Catalogue":
        """An entry replaces the one of its name, and a null injector removes it."""
        document = read_document(path)
        own = document.get("targets") if isinstance(document, dict) else None
        names = {*self.targets, *map(str, own if isinstance(own, dict) else ())}
        file = read_model(path, _File, names)
        injectors = {
            name: entry for name, entry in (self.injectors | file.injectors).items() if entry
        }
        return Catalogue(self.targets | file.targets, injectors)

    def fault_kinds(self) -> list[str]:
        return sorted({kind for injector in self.injectors.values() for kind in injector.faults})


def load_catalogue(extensions: Iterable[Path] = ()) -> Catalogue:
    catalogue = _built_in()
    for path in extensions:
        catalogue = catalogue.extended_by(path)
    return catalogue


@cache
def _built_in() -> Catalogue:
    document = read_document(_DATA / "targets.yaml") | read_document(_DATA / "injectors.yaml")
    file = _File.model_validate(document, context=document["targets"])
    return Catalogue(file.targets, {name: entry for name, entry in file.injectors.items() if entry})


def _compile(indicator: Indicator, globs: list[str]) -> re.Pattern[str]:
    # The end anchor is spelt \z since Python 3.14.
    either = "|".join(re.sub(r"\\[Zz]$", "", fnmatch.translate(glob)) for glob in globs)
    shape = _SHAPES.get(indicator, "{}")
    return re.compile(shape.format(f"(?:{either})"), re.IGNORECASE | re.DOTALL)
