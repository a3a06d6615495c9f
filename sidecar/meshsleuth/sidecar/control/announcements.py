"""Decide when the other sidecars must read our heartbeat again."""

from msgspec.structs import replace

from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.contracts.fleet.roster_changes import Urgency

SHRINK_PAUSE_S = 30.0
"""Old connections end one by one, and a peer that still lists one only errs if its port recurs."""


class Announcements:
    def __init__(self) -> None:
        self._stored: Heartbeat | None = None
        self._has_shrunk = False
        self._announced_at = 0.0

    def urgency_of(self, beat: Heartbeat, now: float) -> Urgency:
        if (stored := self._stored) is None:
            # The heartbeat in Redis may be that of an earlier process with our name.
            return Urgency.AT_ONCE if beat.unseen else Urgency.SOON
        if beat.routing != stored.routing:
            return Urgency.AT_ONCE
        has_changed = beat.unseen != stored.unseen
        if has_changed and not set(beat.unseen) <= set(stored.unseen):
            return Urgency.AT_ONCE
        is_due = now - self._announced_at >= SHRINK_PAUSE_S
        return Urgency.SOON if is_due and (has_changed or self._has_shrunk) else Urgency.NEVER

    def note_stored(self, beat: Heartbeat, urgency: Urgency, now: float) -> None:
        if urgency is not Urgency.NEVER:
            self._has_shrunk, self._announced_at = False, now
        elif self._stored and beat.unseen != self._stored.unseen:
            self._has_shrunk = True
        self._stored = replace(beat, unseen=list(beat.unseen), callees=list(beat.callees))
