"""The answer of `/api/v1/points`."""

from pydantic import BaseModel, Field

from meshsleuth.common.web.models import Page


class PointRow(BaseModel):
    point: str
    reached: int = Field(description="Since the JVM started, with replicas added up.")
    injected: int
    problem: str | None = Field(description="Why its exception cannot be thrown.")


class Points(Page[PointRow]):
    skipped_classes: dict[str, str] = Field(description="Not instrumented, each with the reason.")
