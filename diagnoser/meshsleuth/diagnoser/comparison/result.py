"""What a comparison returns. Free of numpy, so that the API's own process never loads it."""

from typing import Literal

from pydantic import BaseModel, Field

from meshsleuth.common.wording import some_of

type Verdict = Literal["regressed", "same", "no_data"]
type Kind = Literal["failures", "more_calls", "new_call", "slow", "changed_response", "aging"]
"""In the order of one operation's changes, so that a loop comes before the time that it costs."""


class Change(BaseModel):
    service: str
    operation: str | None = Field(description="Null for aging, which is a whole service's.")
    kind: Kind
    regression: bool
    text: str
    accepted: str | None = Field(None, description="The reason, if a file of findings accepts it.")


class ComparedOperation(BaseModel):
    service: str
    operation: str
    calls: int
    good_calls: int
    median_ms: float | None
    good_median_ms: float | None


class Comparison(BaseModel):
    candidate: str
    good: list[str]
    changes: list[Change] = Field(description="Regressions first.")
    compared: list[ComparedOperation]
    not_compared: list[str]
    warnings: list[str]
    too_little: str | None = Field(description="Why these runs could not give `same`, if so.")
    verdict: Verdict = "no_data"
    summary: str = ""

    def conclude(self) -> None:
        """Set the verdict and the summary from the changes that are not accepted."""
        good = " and ".join(self.good)
        new = [change for change in self.changes if change.regression and not change.accepted]
        if new:
            names = dict.fromkeys(f"{c.service} {c.operation or ''}".strip() for c in new)
            self.verdict = "regressed"
            self.summary = f"{self.candidate} is worse than {good} in {some_of([*names], 1)}."
        elif self.too_little:
            self.verdict = "no_data"
            self.summary = f"These runs cannot tell whether {self.candidate} regressed. "
            self.summary += self.too_little
        else:
            count = len(self.compared)
            self.verdict = "same"
            self.summary = (
                f"{self.candidate} is no worse than {good} in the "
                + (f"{count:,} operations that were" if count > 1 else "operation that was")
                + " compared"
                + (
                    ", apart from what is accepted."
                    if any(c.accepted for c in self.changes)
                    else "."
                )
            )
