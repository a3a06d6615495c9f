"""What one check of `doctor` found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from meshsleuth.common.errors import UserError

type Result = Literal["ok", "warning", "failed"]
type Verdict = tuple[Result, str]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Result
    detail: str
    """What was found and, unless it is ok, how to mend it."""


def finding(check: str, judge: Callable[[], Verdict]) -> Finding:
    try:
        return Finding(check, *judge())
    except UserError as error:
        return Finding(check, "failed", str(error))


def judge_coverage(stack: str, noun: str, reasons: Mapping[str, str | None]) -> Verdict:
    """`reasons` says of each instance, by name, why it gets no sidecar."""
    left_out = [f"{name} gets none: {why}." for name, why in sorted(reasons.items()) if why]
    found = f"{stack}: {len(reasons) - len(left_out)} of {len(reasons)} {noun} can have a sidecar."
    return "warning" if left_out else "ok", " ".join([found, *left_out])
