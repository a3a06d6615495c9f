"""Keep each fault of a run in force from its time to its end, and always undo it."""

import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from meshsleuth.campaigns.plans.planned_faults import PlannedFault
from meshsleuth.campaigns.plans.preparation import Site
from meshsleuth.campaigns.results import FaultResult
from meshsleuth.campaigns.undo.journal import Journal
from meshsleuth.common.errors import words_of
from meshsleuth.injectors.base import Injection

_TTL_MARGIN_S = 90


class FaultSchedule:
    def __init__(
        self,
        faults: Sequence[PlannedFault],
        site: Site,
        journal: Journal,
        subject: str,
        most_s: float,
    ) -> None:
        self._site = site
        self._journal = journal
        self._subject = subject
        self._most_s = most_s
        self._begun, self._over = threading.Event(), threading.Event()
        self._begun_at = 0.0
        self.results = [FaultResult(injector=fault.type, fault=fault.options) for fault in faults]
        self.errors: list[str] = []
        """Of faults that could not be applied."""
        self.still_active: list[str] = []
        self._in_force = [threading.Event() for _ in faults]
        self._threads = [
            threading.Thread(target=self._carry_out, args=one)
            for one in zip(faults, self.results, self._in_force, strict=True)
        ]

    def inject(self) -> None:
        """Return once the faults with no offset are in force."""
        for thread in self._threads:
            thread.start()
        for in_force in self._in_force:
            in_force.wait()

    def workload_began(self) -> None:
        self._begun_at = time.monotonic()
        self._begun.set()

    def undo(self) -> None:
        self._over.set()
        self._begun.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def _is_over_by(self, offset_s: float | None) -> bool:
        self._begun.wait()
        left_s = None if offset_s is None else self._begun_at + offset_s - time.monotonic()
        return self._over.wait(left_s)

    def _carry_out(self, fault: PlannedFault, result: FaultResult, ready: threading.Event) -> None:
        try:
            if fault.after_s:
                ready.set()
                if self._is_over_by(fault.after_s):
                    return
            self._apply_and_undo(fault, result, ready)
        except Exception as error:
            result.proof = words_of(error)
            self.errors.append(result.proof)
        finally:
            ready.set()

    def _apply_and_undo(
        self, fault: PlannedFault, result: FaultResult, ready: threading.Event
    ) -> None:
        stack, journal = self._site.stack, self._journal
        injector, options = fault.injector(stack), fault.checked(stack.connector.folder)
        result.targets = fault.find_targets(injector)
        name = secrets.token_hex(6)
        injection = Injection(name, result.targets, self._most_s + _TTL_MARGIN_S)
        injection.on_note = lambda notes: journal.write("note", id=name, notes=notes)
        what = f"{options.kind} on {', '.join(result.targets)}"
        owes = {
            "what": what,
            "stack": self._site.settings.model_dump(exclude={"workload", "health"}),
            "folder": str(stack.connector.folder),
            "fault": asdict(fault),
            "targets": result.targets,
        }
        journal.step("inject", f"{self._subject}, {what}", id=name, owes=owes)
        failure = None
        try:
            injector.apply(options, injection)
            ready.set()
            self._is_over_by(fault.lasts_s and fault.after_s + fault.lasts_s)
        except Exception as error:
            failure = error
        try:
            # A full disk must not keep a fault active.
            with suppress(OSError):
                journal.step("undo", f"{self._subject}, {what}")
            effect = injector.undo(options, injection)
        except Exception as error:
            self.still_active.append(f"Cannot undo {what}: {words_of(error)}")
            result.proof = words_of(error)
        else:
            journal.write("undone", id=name, paid=True)
            result.applied, result.proof = effect.applied and not failure, effect.proof
            result.calls_hit, result.vanished = effect.calls_hit, list(effect.vanished)
        if failure:
            raise failure
