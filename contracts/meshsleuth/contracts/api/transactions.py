"""One transaction with its calls, as the API gives it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from meshsleuth.contracts.records import Phase, ShownLink

type Verdict = Literal["pass", "fail", "incomplete"]


class CallView(BaseModel):
    id: str
    parent: str | None
    link: ShownLink
    reported: bool = Field(description="It comes from a span, and not from a sidecar.")
    service: str
    operation: str
    caller: str | None
    protocol: str | None = Field(description="Such as http or postgres. Null if it is not known.")
    error_code: str | None = Field(description="The protocol's own. A 404 has one, and passes.")
    instance: str | None = Field(description="The callee's container, or else its sidecar.")
    statement: str | None = Field(description="Its SQL, with no literal.")
    status: int | None
    grpc_status: int | None
    offset_ms: float | None = Field(description="From the start of its parent.")
    duration_ms: float | None
    caller_duration_ms: float | None
    own_ms: float | None = Field(description="Its duration, less the wait for its own calls.")
    request_bytes: int | None
    response_bytes: int | None
    verdict: Literal["pass", "fail"]
    phase: Phase | None
    reason: str | None
    exception: str | None = Field(None, description="What the callee raised: `Type: message`.")
    frame: str | None = Field(None, description="Where in its code that was raised.")
    fields: list[str] | None = Field(
        None, description="Each field of its JSON response with its type, if it was sampled."
    )
    origin: bool = Field(description="The failure starts here.")
    skipped_checks: int
    faults: list[str] = Field(description="The injected faults that hit it.")
    abandoned: bool = Field(False, description="Its caller hung up before the answer.")
    contested: bool = Field(False, description="Its links rest on a guess among several requests.")
    one_way: bool = Field(False, description="It asks for no reply.")
    blocking: bool = Field(False, description="It waits on purpose, as a long poll does.")
    idempotency_key: str | None = Field(None, description="A hash, if an aimed fault hit the call.")

    @property
    def further_reason(self) -> str | None:
        """Its reason, unless that only repeats its exception or its status."""
        return None if self.reason in (self.exception, f"status {self.status}") else self.reason

    @property
    def has_guessed_parent(self) -> bool:
        return self.link == "inferred" and self.parent is not None


class TransactionView(BaseModel):
    id: str
    verdict: Verdict
    masked: bool
    background: bool
    time: datetime = Field(description="When its entry call ended.")
    complete: bool = Field(True, description="No record that its calls speak of is missing.")
    chosen_by: str | None = Field(None, description="The fault that was aimed at it.")
    aliases: list[str]
    calls: list[CallView] = Field(description="Each call before those that it caused.")
