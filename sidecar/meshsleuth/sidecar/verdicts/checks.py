"""Apply the checks that users write in `meshsleuth.yaml` to a call.

A failure's reason quotes the check and names types, but never a value, because reasons are stored.
"""

import logging
import re
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.config import Check
from meshsleuth.contracts.records import CHECKED
from meshsleuth.sidecar.calls.messages import Message
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.supervision import Threads
from meshsleuth.sidecar.verdicts import state_probes
from meshsleuth.sidecar.verdicts.check_inputs import (
    CannotRunError,
    View,
    message_view,
    request_view,
)
from meshsleuth.sidecar.verdicts.expressions import Expression
from meshsleuth.sidecar.verdicts.failure import Failure
from meshsleuth.sidecar.verdicts.schemas import Schema

logger = logging.getLogger(__name__)

MAX_RUNNING = 64
"""Calls that one check probes or judges in Python at once. Past this it is skipped, not queued."""
_PYTHON_THREADS = 8
_PYTHON_TIMEOUT_S = 5.0
_SWITCH_INTERVAL_S = 0.0005
"""A tenth of Python's default: the longest that a busy check may keep traffic waiting."""
_NOT_THE_BODY = r"(?!\.(?:status|grpc_status|headers|method|path|params|query|duration_ms)\b)"


class Judgement(NamedTuple):
    failure: Failure | None
    skipped: int


def subject_of(check: Check) -> str:
    return " ".join(filter(None, (check.service, check.operation)))


class CompiledCheck:
    def __init__(self, check: Check) -> None:
        self.source = check
        self.statuses = frozenset(check.status or ())
        self._holds = Expression(check.holds) if check.holds else None
        self._schema = Schema(check.json_schema) if check.json_schema else None
        self.function = _load_function(check.python) if check.python else None
        self.threads = Threads("check", size=_PYTHON_THREADS, timeout_s=_PYTHON_TIMEOUT_S)
        self.prober = state_probes.Prober(at_once=MAX_RUNNING)
        self.running = 0
        self.waits = bool(check.state or check.python)
        self.reads_request = self._reads("request")
        self.reads_response = self._reads("response") or self._schema is not None

    def _reads(self, side: str) -> bool:
        expressions = f"{self.source.holds} {self.source.state}"
        return bool(self.function or re.search(rf"\b{side}\b{_NOT_THE_BODY}", expressions))

    def concerns(self, call: OpenCall) -> bool:
        """One on a whole service is written for HTTP, unless it only limits the time."""
        if self.source.operation:
            return call.is_selected_by(self.source.operation)
        is_for_time = not (self._holds or self._schema or self.waits or self.statuses)
        return call.protocol.carries_headers or (is_for_time and not call.protocol.is_opaque)

    def apply(self, scope: View) -> Failure | None:
        """Apply every part but the Python function."""
        request, response = scope["request"], scope["response"]
        limit_s = self.source.max_latency
        if limit_s and response["duration_ms"] > limit_s * 1000:
            return self.failure(f"slower than {limit_s * 1000:g} ms", is_overdue=True)
        if (self.reads_request and "body" not in request) or (
            self.reads_response and "body" not in response
        ):
            raise CannotRunError
        has_content = (response["status"] or 0) // 100 == 2 and response["status"] != 204
        problem = None
        if self._schema and has_content and request["method"] != "HEAD":
            problem = self._schema.problem_in(response["body"])
        if self._holds and not problem:
            problem = self._holds.problem_in(scope)
        return self.failure(problem) if problem else None

    def failure(self, problem: str, *, is_overdue: bool = False) -> Failure:
        reason = f"{self.source.name}: {problem}" if self.source.name else problem
        return Failure("content", reason, is_overdue)


class Checker:
    """The checks on one service."""

    def __init__(
        self, checks: Sequence[Check], clock: Callable[[], float], matched: dict[str, bool]
    ) -> None:
        """`matched` gets a True for the subject of each check that meets a call."""
        self._matched = matched
        self._checks = [CompiledCheck(check) for check in checks]
        self._by_kind: dict[tuple[str, str, str | None, int], tuple[CompiledCheck, ...]] = {}
        self._writes = state_probes.WriteLog(clock)
        self._probes_state = any(check.state for check in checks)
        self._warned: set[CompiledCheck] = set()

    def prepare(self, call: OpenCall) -> Sequence[CompiledCheck]:
        """Return the checks on this call, and tell the protocol layer what to keep for them."""
        kind = call.protocol.name, call.operation, call.also_named, call.route.upstream.port
        if (checks := self._by_kind.get(kind)) is None:
            checks = self._by_kind[kind] = tuple(one for one in self._checks if one.concerns(call))
            for check in checks:
                self._matched[subject_of(check.source)] = True
        if checks:
            call.request = call.request or Message(any(check.reads_request for check in checks))
            call.response = Message(any(check.reads_response for check in checks))
            call.flags |= CHECKED if call.response.body is not None else 0
        if self._probes_state:
            self._writes.note(call)
        return checks

    def scope_of(self, call: OpenCall, duration_ms: float) -> View:
        assert call.request
        assert call.response
        response = {
            "status": call.status,
            "grpc_status": call.grpc_status,
            "duration_ms": duration_ms,
        }
        return {
            "request": request_view(call, call.request),
            "response": response | message_view(call.response),
        }

    def judge_now(self, checks: Sequence[CompiledCheck], scope: View) -> Judgement:
        skipped = 0
        for check in checks:
            try:
                if not check.waits and (failure := check.apply(scope)):
                    return Judgement(failure, skipped)
            except Exception as error:
                self._note_skip(check, error)
                skipped += 1
        return Judgement(None, skipped)

    async def judge_later(
        self, call: OpenCall, checks: Sequence[CompiledCheck], scope: View, skipped: int
    ) -> Judgement:
        # Probes first: the response is held back until they have seen the state.
        waiting = (check for check in checks if check.waits)
        for check in sorted(waiting, key=lambda check: not check.source.state):
            check.running += 1
            try:
                if check.running > MAX_RUNNING:
                    raise CannotRunError
                if failure := await self._run(check, call, scope):
                    return Judgement(failure, skipped)
            except Exception as error:
                self._note_skip(check, error)
                skipped += 1
            finally:
                check.running -= 1
        return Judgement(None, skipped)

    def _note_skip(self, check: CompiledCheck, error: Exception) -> None:
        """Whatever a check raises costs its verdict, and never the call."""
        if not isinstance(error, CannotRunError) and check not in self._warned:
            self._warned.add(check)
            message = "The check on %s could not run, and counts as skipped."
            logger.error(message, subject_of(check.source), exc_info=error)

    async def _run(self, check: CompiledCheck, call: OpenCall, scope: View) -> Failure | None:
        if not check.source.state:
            return check.apply(scope) or await self._call_function(check, scope)
        path, values = state_probes.fill_in(check.source.state, scope)
        state = await check.prober.get(call.route.upstream, path, scope["request"]["headers"])
        scope = {**scope, "state": state}
        failure = check.apply(scope) or await self._call_function(check, scope)
        if failure and self._writes.raced(call, values):
            raise CannotRunError
        return failure

    async def _call_function(self, check: CompiledCheck, scope: View) -> Failure | None:
        if check.function is None:
            return None
        name = str(check.source.python).rpartition(":")[2]
        problem = await check.threads.run(partial(_problem_found_by, check.function, name, scope))
        return check.failure(problem) if problem else None


def _problem_found_by(function: Callable[..., object], name: str, scope: View) -> str | None:
    try:
        result = function(*scope.values())
    except AssertionError:
        return f"an assertion failed in {name}()"
    return None if result is None or result else f"{name}() returned {result!r}"


_run_file = cache(runpy.run_path)


def _load_function(reference: str) -> Callable[..., object]:
    file, _, name = reference.rpartition(":")
    try:
        function: object = _run_file(file).get(name)
    except Exception as error:
        raise UserError(f"{file}: cannot load this check: {error!r}. Mend the file.") from None
    if not callable(function):
        raise UserError(f"{file} has no function {name}. Check 'python' in the configuration.")
    # Forwarding waits this long for a busy check's thread, several times in each request.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    return function
