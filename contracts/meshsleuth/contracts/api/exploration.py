"""What `explore` found."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

from meshsleuth.contracts.api.ranking import Ranking

type FindingKind = Literal["no_timeout", "retry_storm", "duplicate_write", "swallowed_error"]
type TrialKind = Literal["error", "lost_reply", "hang"]
type State = Literal["finished", "stopped", "out_of_time", "failed"]
"""`failed` is a workload that fails with no fault, or a diagnoser that was lost."""


class Operation(BaseModel, frozen=True):
    service: str
    operation: str

    def __str__(self) -> str:
        return f"{self.service} {self.operation}"


class FindingDetail(BaseModel):
    kind: FindingKind
    text: str
    examples: list[str]
    accepted: str | None = Field(None, description="The reason, if the user has accepted it.")


class Dependency(BaseModel):
    entry: Operation
    caller: str
    callee: Operation
    protocol: str | None
    dependency: Literal["hard", "soft", "unknown"]
    response_changed: bool | None = Field(description="Null unless the dependency is soft.")
    response_change: str | None = Field(description="How the response changed.")
    timeout_ms: float | None = Field(description="After how long the caller gave up, if it did.")
    attempts: int | None = Field(description="The calls that one failed call became.")
    findings: list[FindingKind]
    details: list[FindingDetail]
    examples: list[str]
    fallback_for: Operation | None = Field(description="The call whose failure brings it out.")
    trials: int = Field(description="The transactions that the row rests on.")
    untried: list[TrialKind] = Field(description="Faults with too few trials.")
    note: str | None = None


class CircuitBreaker(BaseModel):
    caller: str
    callee: str
    times_opened: int
    longest_open_s: float
    closed_again: bool


class Unreached(BaseModel):
    service: str
    operation: str | None = Field(description="Null if the whole service got no call.")


class Exploration(BaseModel):
    status: Literal["findings", "no_findings", "no_data"] = "no_data"
    state: State
    summary: str = ""
    problem: str | None = Field(description="Why the result is incomplete, if it is.")
    diagnosis: Ranking | None = Field(None, description="Why the workload fails with no fault.")
    started_at: AwareDatetime
    duration_s: float
    max_wait_s: float
    entries: int = Field(description="How many entry operations the workload sent.")
    dependencies: list[Dependency]
    circuit_breakers: list[CircuitBreaker] = []
    not_reached: list[Unreached] = []
    journal: str = Field(description="The file that lists each fault, and each write that it hit.")
