"""The answer of `/api/v1/timeline`: how users' requests went, and what changed meanwhile."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

type MarkKind = Literal["deployed", "restarted", "scaled", "exited", "memory_kill", "fault"]


class Mark(BaseModel):
    """A finding's onset is no mark, since it is the `since` of the ranking's entry."""

    kind: MarkKind
    service: str
    text: str = Field(description="Such as `web was re-created`.")
    at: datetime = Field(description="A fault may have begun before the timeline does.")
    until: datetime | None = Field(None, description="When a fault ended, or will end.")


class Timeline(BaseModel):
    """Each list has one value for each step from `start` on."""

    project: str | None = Field(description="The compose project or the namespace, if known.")
    start: datetime
    end: datetime
    step_s: int
    passed: list[int] = Field(description="Transactions.")
    failed: list[int] = Field(description="As in a ranking, these include the masked ones.")
    latency_p50_ms: list[float | None] = Field(description="Of the requests from outside.")
    latency_p95_ms: list[float | None]
    marks: list[Mark] = Field(description="The oldest first.")
