"""A plan, as users write it. Plug-ins check their own parts later, in `preparation`."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from meshsleuth.common.yaml_models import Duration, Pause, Section, as_list, or_empty
from meshsleuth.injectors.connectors import PlanFile, SshSettings
from meshsleuth.platforms.location import Location, conflict_among

MAX_EXPERIMENTS = 1000
MAX_DURATION_S = 2 * 3600
"""Both workloads of a run must fit into the six hours for which metrics are kept."""
SEEN, COVERED = "seen", "covered"


def _web_address(text: str) -> str:
    if not text.lower().startswith(("http://", "https://")):
        raise ValueError("should start with http:// or https://")
    return text


def _as_text(value: Any) -> Any:
    return (
        str(value).lower() if isinstance(value, bool) else str(value) if value is not None else ""
    )


def _one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(as_list, json_schema_input_type=list[item] | item | None)


Name = Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]
Url = Annotated[str, AfterValidator(_web_address)]
Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool | None)]
Length = Annotated[Duration, Field(le=MAX_DURATION_S)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][\w.]*$")]


class Open(Section):
    """A section whose other keys belong to a plug-in."""

    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Typed(Open):
    type: str


def _from_its_type_alone(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


Plugin = Annotated[Typed, BeforeValidator(_from_its_type_alone, json_schema_input_type=Typed | str)]


class Workload(Section):
    locustfile: PlanFile | None = None
    command: str | list[Text] | None = Field(
        None, description="Shell text, or a list of arguments."
    )
    image: str | None = Field(None, pattern=r"^\w[\w./:@-]*$")
    duration: Length | None = Field(None, description="A command may also run to its own end.")
    timeout: Length = Field(600, description="For one with no duration.")
    host: str | None = None
    users: int = Field(10, ge=1)
    locust: str | None = Field(None, description="Another Locust than ours.")
    args: list[Text] = Field([], description="For Locust, or for the image.")
    env: dict[Variable, Text] = {}
    network: str = Field("host", description="The Docker network of an image's containers.")
    replicas: int = Field(1, ge=1, le=100, description="On each machine.")
    workers: Annotated[list[Name], _one_or_more(Name)] = []

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.locustfile) == bool(self.image or self.command):
            raise ValueError("give one of 'locustfile', 'command' and 'image'")
        if self.locustfile and not self.duration:
            raise ValueError("Locust needs a 'duration', such as 30s")
        if self.image and isinstance(self.command, str):
            shlex.split(self.command)
        if self.image and any("\n" in value for value in self.env.values()):
            raise ValueError("a container's 'env' cannot hold a line break")
        return self


class Bounds(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _bounds_something(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give 'min' or 'max'")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("'min' is above 'max'")
        return self


class Expectations(Section):
    error_share: Bounds | None = None
    requests_per_s: Bounds | None = None
    latency_p50_ms: Bounds | None = None
    latency_p95_ms: Bounds | None = None
    latency_p99_ms: Bounds | None = None

    @model_validator(mode="after")
    def _is_a_share(self) -> Self:
        if self.error_share and (self.error_share.max or 0) > 1:
            raise ValueError("error_share is a fraction: write 0.05 for 5%")
        return self


class Fault(Open):
    injector: str | None = Field(None, description="By default, the first that can do this.")
    after: Pause = Field(0, description="From the workload's start.")
    lasts: Duration | None = Field(None, alias="for", description="By default, to its end.")


class Covered(Section):
    covered: Text = Field(description="Only the points whose name starts with this.")


type Axis = Annotated[list[JsonValue], Field(min_length=1)] | Literal["seen", "covered"] | Covered


class Experiment(Section):
    name: Name
    faults: Annotated[list[Fault], Field(min_length=1, max_length=100), _one_or_more(Fault)]
    runs: int = Field(1, ge=1, le=1000)
    matrix: dict[str, Axis] = Field({}, description="One experiment for each combination.")
    stack: Name | None = None
    workload: Workload | None = None
    expect: Expectations | None = None


class StackSettings(Section):
    url: Url | None = Field(None, description="Of its diagnoser.")
    token: str | None = None
    project: str | None = None
    connector: Plugin = Typed(type="docker")
    health: Annotated[list[Url], _one_or_more(Url)] = []
    workload: Workload | None = None
    namespace: str | None = Field(None, min_length=1, description="In Kubernetes.")
    context: str | None = Field(None, description="Of the kubeconfig. By default, the current one.")

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if problem := conflict_among(self.project, self.namespace, self.context, "'{}'"):
            raise ValueError(problem)
        return self

    @property
    def location(self) -> Location:
        return Location(self.url, self.project, self.namespace, self.context)


class Plan(Section):
    version: Literal[1, "1"] = 1
    name: Name = "unnamed"
    workload: Workload | None = None
    expect: Expectations | None = None
    experiments: list[Experiment] = Field(min_length=1, max_length=MAX_EXPERIMENTS)
    recovery: Duration = Field(60, le=3600, description="How long the stack may take to recover.")
    injectors: Annotated[dict[Name, Plugin], BeforeValidator(or_empty)] = {}
    collect: Annotated[list[Plugin], _one_or_more(Plugin)] = []
    stacks: Annotated[dict[Name, StackSettings], BeforeValidator(or_empty)] = {}
    workers: Annotated[dict[Name, SshSettings], BeforeValidator(or_empty)] = {}
    parallel: bool = Field(False, description="Run the experiments of different stacks at once.")
