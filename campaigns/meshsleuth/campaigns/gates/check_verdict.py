"""Decide whether a checked command passes."""

from datetime import datetime
from typing import Final, Literal

from pydantic import BaseModel, Field

from meshsleuth.campaigns.gates.accepted import Accepted, Finding
from meshsleuth.campaigns.gates.check import Interval, Observation
from meshsleuth.campaigns.gates.check_command import CommandResult
from meshsleuth.contracts.api.ranking import Entry, Ranking

type Status = Literal["healthy", "suspects", "command_failed", "no_data"]

EXIT_STATUSES: Final = {"healthy": 0, "suspects": 1, "command_failed": 1, "no_data": 3}


class Suspect(BaseModel):
    kind: str = Field(description="The ranking's symptom.")
    service: str
    operation: str | None
    rank: int = Field(description="Of its entry in the ranking.")
    why: str
    accepted: str | None = Field(description="The reason why it is accepted. Null if it is new.")

    @property
    def name(self) -> str:
        return f"{self.kind} at {' '.join(filter(None, (self.service, self.operation)))}"


class CheckResult(BaseModel):
    status: Status
    summary: str
    start: datetime
    end: datetime
    command: CommandResult
    findings: list[Suspect]
    blind_spot: str | None = Field(description="Why the stretch is no proof of health, if so.")
    left_out: list[Interval] = Field(description="When a test had a fault of its own in force.")
    diagnosis: Ranking | None


def findings_in(ranking: Ranking | None) -> list[tuple[Finding, Entry]]:
    """One cause may hit several operations. Accepting one of them must not excuse the others."""
    return [
        (Finding(entry.symptom or "failures", entry.service, operation), entry)
        for entry in (ranking.ranking if ranking else ())
        if entry.role == "culprit"
        for operation in (entry.operation, *entry.operations)
    ]


def judge(seen: Observation, accepted: Accepted, min_requests: int, flags: str) -> CheckResult:
    """`flags` are those by which a command finds the stack."""
    findings = [
        Suspect(
            kind=finding.kind,
            service=finding.service,
            operation=finding.operation,
            rank=entry.rank,
            why=entry.why,
            accepted=accepted.reason_for(finding),
        )
        for finding, entry in findings_in(seen.ranking)
    ]
    blind_spot = _blind_spot(seen, min_requests, flags)
    new = [finding for finding in findings if finding.accepted is None]
    status: Status
    if new:
        more = f", and {len(new) - 1:,} more" if new[1:] else ""
        status, words = "suspects", f"New finding: {new[0].name}{more}."
    elif blind_spot:
        status, words = "no_data", blind_spot
    else:
        status, words = "healthy", "Every finding is accepted." if findings else "No suspects."
    if problem := seen.command.problem:
        status, words = "suspects" if new else "command_failed", f"{problem} {words}"
    return CheckResult(
        status=status,
        summary=words,
        start=seen.stretch.start,
        end=seen.stretch.end,
        command=seen.command,
        findings=findings,
        blind_spot=blind_spot,
        left_out=seen.left_out,
        diagnosis=seen.ranking,
    )


def _blind_spot(seen: Observation, min_requests: int, flags: str) -> str | None:
    if seen.ranking is None:
        return seen.problem
    totals, quality = seen.ranking.transactions, seen.ranking.quality
    requests = totals.passed + totals.failed
    is_hidden = quality.is_pending or quality.silent_services or quality.redis_problem
    if quality.blind_spot and (requests >= min_requests or is_hidden or totals.incomplete):
        return quality.blind_spot
    return _too_few(requests, min_requests, seen, flags)


def _too_few(requests: int, min_requests: int, seen: Observation, flags: str) -> str | None:
    if requests >= min_requests:
        return None
    where = " outside the tests' own faults" if seen.left_out else ""
    if requests:
        return (
            f"The stack got only {requests:,} of the {min_requests:,} requests that a pass "
            f"needs{where}. Send more, or lower --min-requests."
        )
    return (
        f"The stack got no request{where} while the command ran. Health checks do not count. "
        "See that the command calls this stack, "
        f"and that `meshsleuth status{flags}` lists its sidecars."
    )
