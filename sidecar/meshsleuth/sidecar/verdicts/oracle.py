"""Judge a call that got its response: first by its status, then by the user's checks."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from meshsleuth.contracts.protocols import grpc
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.verdicts.failure import Failure

if TYPE_CHECKING:
    # A sidecar with no configuration file never pays for pydantic and JMESPath.
    from meshsleuth.sidecar.verdicts.checks import Checker, CompiledCheck

type Record = Callable[[OpenCall, Failure | None, int], object]
"""Takes a call, its failure if it has one, and the number of checks that could not run."""


class Oracle:
    def __init__(self) -> None:
        self._checks: dict[OpenCall, tuple[Checker, Sequence[CompiledCheck]]] = {}
        """Those from when each call began. The configuration may have changed since."""
        self.judging: set[asyncio.Task[None]] = set()

    def watch(self, call: OpenCall, checker: Checker) -> None:
        if checks := checker.prepare(call):
            self._checks[call] = checker, checks

    def forget(self, call: OpenCall) -> None:
        self._checks.pop(call, None)

    def judge_status(self, call: OpenCall) -> Failure | None:
        if call.error:
            return Failure("exception", call.error)
        if call.grpc_status in grpc.SERVER_ERRORS:
            return Failure("exception", f"grpc-status {grpc.NAMES[call.grpc_status or 0]}")
        status, watched = call.status, self._checks.get(call)
        envelope = call.envelope
        if status == 500 and call.error_code and envelope and envelope.has_client_errors_under_500:
            return None
        if status is None or (watched is None and status < 500):
            return None
        listed = [check for check in watched[1] if check.statuses] if watched else []
        refusing = next((check for check in listed if status not in check.statuses), None)
        if status >= 500 and (refusing or not listed):
            return Failure("exception", f"status {status}")
        if refusing:
            return Failure("content", f"status {status} is not in {sorted(refusing.statuses)}")
        return None

    def judge_content(self, call: OpenCall, record: Record) -> Awaitable[object] | None:
        """Apply the checks, now or in a task. Return that task if it probes the service's state."""
        if (watched := self._checks.get(call)) is None:
            record(call, None, 0)
            return None
        checker, checks = watched
        assert call.ended is not None
        # The time that a long poll has waited must not count against `max_latency`.
        duration_ms = 0 if call.is_long_poll else (call.ended - call.started) * 1000
        scope = checker.scope_of(call, duration_ms)
        failure, skipped = checker.judge_now(checks, scope)
        if failure or not any(check.waits for check in checks):
            record(call, failure, skipped)
            return None

        async def finish() -> None:
            record(call, *await checker.judge_later(call, checks, scope, skipped))

        task = asyncio.create_task(finish())
        self.judging.add(task)
        task.add_done_callback(self.judging.discard)
        return task if any(check.source.state for check in checks) else None
