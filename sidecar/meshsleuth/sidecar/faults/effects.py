"""What the faults that hit one call do to it. The call's protocol layer carries that out."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from meshsleuth.contracts.faults.actions import (
    Action,
    Cut,
    Hold,
    LoseReply,
    Pace,
    Postpone,
    Reject,
    Reset,
    Rewrite,
)
from meshsleuth.sidecar.calls.open_call import OpenCall

ABORT_TEXT = b"fault injected by meshsleuth"
HOLD_POLL_S = 0.1
"""How soon a held response is let go once its fault has ended."""

# Both are worded like real failures, since a ranking must not see what was injected.
INJECTED_RESET = "connection reset"
CUT_SHORT = "the response was cut short"

type ResponseChange = Hold | Pace | Cut | Rewrite | LoseReply


class _Change(NamedTuple):
    action: ResponseChange
    is_in_force: Callable[[float], bool]
    count_hit: Callable[[], None]


class FaultEffects:
    def __init__(self, call: OpenCall) -> None:
        self.call = call
        self.ending: Reject | Reset | None = None
        """What ends the call before the service sees it."""
        self.delay_s = 0.0
        self._change: _Change | None = None

    def add(
        self, action: Action, is_in_force: Callable[[float], bool], count_hit: Callable[[], None]
    ) -> None:
        if isinstance(action, Postpone):
            self.delay_s += action.seconds
        elif isinstance(action, Reject | Reset):
            self.ending = action
        elif isinstance(action, Hold | Pace | Cut | Rewrite | LoseReply):
            self._change = _Change(action, is_in_force, count_hit)
        # A response may prove too short to cut, have nothing to rewrite, or never come.
        if not isinstance(action, Cut | Rewrite | LoseReply):
            count_hit()

    @property
    def changes_response(self) -> bool:
        return self._change is not None and not self.call.caller_has_left

    def response_change(self, now: float) -> ResponseChange | None:
        """Return what to do to the response. A fault that has ended lets go of its calls."""
        change = self._change if self.changes_response else None
        return change.action if change and change.is_in_force(now) else None

    def end_change(self, *, hit: bool) -> None:
        """Say whether the change took effect. The rest of the response passes."""
        if hit and self._change:
            self._change.count_hit()
        self._change = None

    async def wait_out_delay(self) -> None:
        delay_s, self.delay_s = self.delay_s, 0.0
        if delay_s:
            # The loop's timers count whole milliseconds, and may fire up to one early.
            await asyncio.sleep(delay_s + 0.001)
