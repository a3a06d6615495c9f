"""Attach an exception that the service logged or exported to the request that met it."""

import time
from collections.abc import Callable

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.records import BACKGROUND, Amendment
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.recording.outbox import Outbox

_LOG_DELAYS_S = (0.005, 0.1)
"""Docker stamps a line when it reads it, which may be after the response: usually, and at worst."""


class ExceptionReports:
    def __init__(self, linker: Linker, outbox: Outbox, clock: Callable[[], float]) -> None:
        self._linker = linker
        self._outbox = outbox
        self._clock = clock

    def take(self, report: Report) -> None:
        moment = self._clock() - (time.time() - report.at_s)
        requests = self._with_trace(report, moment) if report.trace else self._at(moment)
        if len(requests) == 1:
            (call,) = requests
            names = call.route.service, call.operation, call.id
            self._send(Amendment(call.trace, "exception", report.reason, *names, report.source))
        elif report.trace or any(not request.flags & BACKGROUND for request in requests):
            # With a trace id, the diagnoser may yet know a request that we have forgotten.
            self._send(report.amendment())

    def _with_trace(self, report: Report, moment: float) -> list[OpenCall]:
        carriers = self._linker.carriers_of(report.trace or "")
        named = [request for request in carriers if request.id == report.span]
        timely = [request for request in self._at(moment) if request in carriers]
        return (named or timely or carriers)[-1:]

    def _at(self, moment: float) -> list[OpenCall]:
        found = (self._linker.in_flight_between(moment - delay, moment) for delay in _LOG_DELAYS_S)
        return next(filter(None, found), [])

    def _send(self, amendment: Amendment) -> None:
        self._outbox.add(amendment.trace, amendment)
