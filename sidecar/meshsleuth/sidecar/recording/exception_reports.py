"""Attach an exception that the service logged or exported to the request that met it.

A trace id decides. Without one, the exception belongs to the one request that failed at that
moment, or else to the one that was in flight. A task's exception names the task.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.logs.excerpts import Excerpt
from meshsleuth.contracts.records import BACKGROUND, Amendment
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.linking.linker import REMEMBER_S, Linker
from meshsleuth.sidecar.recording.exported_errors import ExportedErrors
from meshsleuth.sidecar.recording.line_pairs import LOG_DELAYS_S, LinePairs
from meshsleuth.sidecar.recording.outbox import Outbox

_RETRY_S, _OUTCOME_TIMEOUT_S = 0.25, 2.0
"""How long an exception waits to see which of the requests in flight will fail."""
_MAX_WAITING = 1000
_MAX_CLAIMED = 256

type Later = Callable[[float, Callable[[], None]], object]


def _on_the_loop(delay_s: float, callback: Callable[[], None]) -> object:
    return asyncio.get_running_loop().call_later(delay_s, callback)


class ExceptionReports:
    def __init__(
        self,
        linker: Linker,
        outbox: Outbox,
        clock: Callable[[], float],
        names: Callable[[], tuple[str, str]],
        later: Later = _on_the_loop,
    ) -> None:
        """`names` gives our service and instance. An SDK may know them by other names."""
        self._names = names
        self._linker = linker
        self._outbox = outbox
        self._clock = clock
        self._later = later
        self._exported = ExportedErrors()
        self._lines = LinePairs(linker)
        self._claimed: deque[OpenCall] = deque(maxlen=_MAX_CLAIMED)
        """The latest requests that were given an exception."""
        self._waiting = 0

    def take(self, message: Report | Excerpt) -> None:
        shift_s = self._clock() - time.time()
        if isinstance(message, Excerpt):
            if sample := self._lines.count(message, shift_s):
                self._outbox.add(sample.service, sample)
            return
        if message.is_logged:
            self._exported.note_logged(message)
        elif message.service and self._exported.add(message):
            self._later(ExportedErrors.HOLD_S, self._count_exported)
        self._attach(message, message.at_s + shift_s)

    def _count_exported(self) -> None:
        for sample in self._exported.take_samples(*self._names(), self._clock()):
            self._outbox.add(sample.service, sample)
        if self._exported.is_holding:
            self._later(ExportedErrors.HOLD_S, self._count_exported)

    def _attach(self, report: Report, moment: float) -> None:
        if report.is_logged and report.operation and (work := self._work_for(report, moment)):
            self._claimed.append(work)
            self._amend_once_recorded(work, report)
            return
        requests = self._with_trace(report, moment) if report.trace else self._at(moment)
        if not report.trace:
            is_undecided = len(requests) > 1 and any(one.ended is None for one in requests)
            failed = self._failed_at(moment, requests)
            may_wait = is_undecided and not failed and self._clock() - moment < _OUTCOME_TIMEOUT_S
            if may_wait and self._retry(lambda: self._attach(report, moment)):
                return
            # FastCGI has told each request's own error, though without its frames.
            alike = [one for one in failed if report.reason in (one.error or "")]
            requests = [one for one in alike if one not in self._claimed][:1] or failed or requests
        if len(requests) == 1 and not (report.is_logged and report.operation):
            self._claimed.append(requests[0])
            self._amend(requests[0], report)
        elif report.trace or any(not request.flags & BACKGROUND for request in requests):
            # With a trace id, the diagnoser may yet know a request that we have forgotten.
            self._send(report.amendment())

    def _with_trace(self, report: Report, moment: float) -> list[OpenCall]:
        carriers = self._linker.carriers_of(report.trace or "")
        named = [request for request in carriers if request.id == report.span]
        timely = [request for request in self._at(moment) if request in carriers]
        return (named or timely or carriers)[-1:]

    def _at(self, moment: float) -> list[OpenCall]:
        found = (self._linker.in_flight_between(moment - delay, moment) for delay in LOG_DELAYS_S)
        return next(filter(None, found), [])

    def _failed_at(self, moment: float, in_flight: list[OpenCall]) -> list[OpenCall]:
        if failed := [request for request in in_flight if _has_failed(request)]:
            return failed
        # A failure that lacks its exception is likelier than a pass that hides one.
        lately = self._linker.in_flight_between(moment - LOG_DELAYS_S[-1], moment)
        return [one for one in lately if _has_failed(one) and one not in self._claimed]

    def _work_for(self, report: Report, moment: float) -> OpenCall | None:
        """Of the task's runs, take the one whose last sign of life is nearest to the exception.

        A run that has been quiet for a second is recorded already, though it may still be going on.
        """
        works, latest = self._linker.works, moment + LOG_DELAYS_S[-1]
        carriers = self._linker.carriers_of(report.trace) if report.trace else []
        runs = [work for work in carriers if work.operation == report.operation] or [
            work
            for work in self._linker.in_flight_between(moment - REMEMBER_S, latest)
            if work.operation == report.operation
        ]
        claimed = set(self._claimed)

        def unlikeliness(work: OpenCall) -> tuple[bool, bool, float]:
            state = works.open.get(work)
            is_elsewhere = bool(state and (state.open_calls or not state.has_begun))
            return work in claimed, is_elsewhere, abs(moment - work.progressed)

        return min(runs, key=unlikeliness, default=None)

    def _amend_once_recorded(self, work: OpenCall, report: Report) -> None:
        """An amendment that came before its call would stand for a call of its own meanwhile."""
        is_open = work.ended is None
        if not (is_open and self._retry(lambda: self._amend_once_recorded(work, report))):
            self._amend(work, report)

    def _retry(self, step: Callable[[], None]) -> bool:
        def run() -> None:
            self._waiting -= 1
            step()

        if has_room := self._waiting < _MAX_WAITING:
            self._waiting += 1
            self._later(_RETRY_S, run)
        return has_room

    def _amend(self, call: OpenCall, report: Report) -> None:
        names = call.route.service, call.operation, call.id
        details = report.source, report.frame
        self._send(Amendment(call.trace, "exception", report.reason, *names, *details))

    def _send(self, amendment: Amendment) -> None:
        self._outbox.add(amendment.trace, amendment)


def _has_failed(request: OpenCall) -> bool:
    return request.failed or (request.status or 0) >= 500
