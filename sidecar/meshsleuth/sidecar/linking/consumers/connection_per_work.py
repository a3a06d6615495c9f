"""Follow a pool whose processes connect anew for each work, as Celery's do under Django.

All calls on such a connection are one work's, and a new connection is the next work's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.linking.consumers.works import Works
from meshsleuth.sidecar.linking.sessions import Session

_CONNECTIONS_TO_BELIEVE = 3
"""A judgement: a kept connection that is replaced seldom serves just one work so often in a row."""
_MAX_POOL_PROCESSES = 256
_MAX_WORKS_READ = 512


@dataclass(slots=True)
class _PoolProcess:
    session: Session
    """Its latest connection to this port."""
    work: OpenCall
    called_at: float
    in_a_row: int = 0
    """How many connections before this one served a single work, each another."""


class ConnectionPerWork:
    def __init__(self, works: Works) -> None:
        self._works = works
        self._processes: dict[tuple[int | None, int], _PoolProcess] = {}

    def parent_of(
        self, call: OpenCall, session: Session, makes_calls: Callable[[OpenCall], bool]
    ) -> OpenCall | None:
        known = self._processes.get((call.route.process, call.route.upstream.port))
        if not known or known.in_a_row < _CONNECTIONS_TO_BELIEVE:
            return None
        if not session.is_new:
            return (
                known.work
                if known.session is session and session.opener in self._works.open
                else None
            )
        unacknowledged = None
        for work, state in islice(self._works.open.items(), _MAX_WORKS_READ):
            if state.is_held_back or not makes_calls(work):
                continue
            if state.open_calls or work.children:
                is_later = work is not known.work and work.progressed > known.called_at
                if is_later and state.process == call.route.process:
                    return None  # It has begun another work with calls to another server.
            elif state.acknowledged_at is None:
                unacknowledged = unacknowledged or work
            elif state.acknowledged_at > known.called_at:
                # One that was acknowledged while this process was busy runs in another.
                return work
        return unacknowledged

    def note(self, call: OpenCall, session: Session, work: OpenCall) -> None:
        """Call this before the session has noted the call."""
        if not call.route.process:
            return
        key = (call.route.process, call.route.upstream.port)
        known, in_a_row = self._processes.pop(key, None), 0
        if known and known.session is session:
            in_a_row = known.in_a_row if known.work is work else 0
        elif known and known.session.opener not in (None, work):
            in_a_row = known.in_a_row + 1
        self._processes[key] = _PoolProcess(session, work, call.started, in_a_row)
        if len(self._processes) > _MAX_POOL_PROCESSES:
            del self._processes[next(iter(self._processes))]
