"""What one check of `doctor` found."""

from collections.abc import Callable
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
