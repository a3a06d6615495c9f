"""The exceptions and error lines of a window, as the API gives them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from meshsleuth.common.web.models import Page


class ErrorGroup(BaseModel):
    service: str
    kind: Literal["exception", "log"] = Field(description="`log` is an error line.")
    type: str | None
    message: str = Field(description="Redacted.")
    frame: str | None = Field(description="Where in the code it was raised.")
    count: int
    first_seen: datetime = Field(description="The start of the first bucket that holds it.")
    last_seen: datetime = Field(description="The start of the last second of the last such bucket.")
    instances: list[str] = Field(description="The containers that had it, the commonest first.")
    operations: list[str] = Field(description="Of a sample of kept transactions that have it.")
    examples: list[str] = Field(description="The ids of some of those, the newest first.")


class Errors(Page[ErrorGroup]):
    start: datetime
    end: datetime
    groups: int = Field(description="How many there are, on all pages.")
    count: int = Field(description="The sum of their counts.")
