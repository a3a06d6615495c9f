"""Say whether an exploration passes, given the findings that the user has accepted."""

from collections.abc import Iterator

from meshsleuth.campaigns.gates.accepted import Accepted, Finding
from meshsleuth.common.wording import counted
from meshsleuth.contracts.api.exploration import Dependency, Exploration, FindingDetail

EXIT_STATUSES = {"no_findings": 0, "findings": 1, "no_data": 3}


def findings_in(result: Exploration) -> Iterator[tuple[Finding, FindingDetail]]:
    for row in result.dependencies:
        for detail in row.details:
            service, operation = row.callee.service, row.callee.operation
            yield Finding(detail.kind, service, operation, str(row.entry), row.caller), detail


def conclude(result: Exploration, accepted: Accepted, flags: str) -> None:
    """`flags` are those by which a command finds the stack."""
    details = []
    for finding, detail in findings_in(result):
        detail.accepted = accepted.reason_for(finding)
        details.append(detail)
    new = sum(detail.accepted is None for detail in details)
    result.problem = result.problem or _why_undecided(result, flags)
    result.status = "findings" if new else "no_data" if result.problem else "no_findings"
    sentences = [_tally(result.dependencies, new, len(details) - new), result.problem]
    result.summary = " ".join(filter(None, sentences))


def _why_undecided(result: Exploration, flags: str) -> str | None:
    if result.state == "stopped":
        return "It was stopped before its end."
    if result.state == "out_of_time":
        return "It ran out of time. Raise --max-time."
    if not result.entries:
        return (
            "No request of the workload reached a sidecar. "
            f"Check its address, and `meshsleuth status{flags}`."
        )
    if not (rows := result.dependencies):
        return (
            "The workload's requests made no call that a sidecar saw. "
            f"See `meshsleuth status{flags}`."
        )
    if 2 * sum(row.dependency == "unknown" or "hang" in row.untried for row in rows) > len(rows):
        return "Most calls had too few trials. Send more traffic."
    return None


def _tally(rows: list[Dependency], new: int, accepted: int) -> str | None:
    if not rows:
        return None
    kinds = [row.dependency for row in rows]
    parts = (f"{kinds.count(k):,} {k}" for k in ("hard", "soft", "unknown") if k in kinds)
    found = counted(new, "new finding" if accepted else "finding") if new else "No finding"
    if accepted:
        found = f"{found if new else 'No new finding'}, and {accepted:,} accepted"
    entries = counted(len({row.entry for row in rows}), "entry operation")
    return f"{found}, in {counted(len(rows), 'call')} of {entries}: {', '.join(parts)}."
