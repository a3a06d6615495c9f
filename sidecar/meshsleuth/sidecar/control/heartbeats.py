"""Send a heartbeat each second, and take the changes to the roster and the rules from the reply.

Redis keeps a version that rises with each change to either. A heartbeat names the version that its
sidecar acts on, which is how the diagnoser knows that a fault is in force.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from meshsleuth.contracts.faults.rules import Rule, RuleHeader, decode_rules
from meshsleuth.contracts.fleet.decoding import readable
from meshsleuth.contracts.fleet.heartbeats import INTERVAL_S, Heartbeat
from meshsleuth.contracts.fleet.roster_changes import Changes, exchange_heartbeat
from meshsleuth.contracts.redis import store
from meshsleuth.sidecar.control.announcements import Announcements
from meshsleuth.sidecar.control.fault_hits import FaultHits
from meshsleuth.sidecar.control.redis_link import RETRY_S, RedisLink, wait_at_most
from meshsleuth.sidecar.control.roster_copy import RosterCopy
from meshsleuth.sidecar.java.jvms import Jvms
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.recording.outbox import Outbox

logger = logging.getLogger(__name__)

_INTRODUCTION_TIMEOUT_S = 0.3
"""The container's connections wait meanwhile."""
_LATEST_BEAT_S = 1.2 * INTERVAL_S
_REJOIN_S = 3 * INTERVAL_S


class Heartbeats:
    def __init__(
        self,
        link: RedisLink,
        heartbeat: Heartbeat,
        monitor: Monitor,
        outbox: Outbox,
        jvms: Jvms,
        hits: FaultHits,
        on_roster: Callable[[Roster], None],
    ) -> None:
        self._link = link
        self._heartbeat = heartbeat
        self._monitor = monitor
        self._outbox = outbox
        self._jvms = jvms
        self._hits = hits
        self._on_roster = on_roster
        self._unknown_rules: set[str] = set()
        self._copy = RosterCopy(heartbeat.service)
        self._has_new_roster = False
        self._announcements = Announcements()
        self._keep_peers_until = 0.0
        self._is_due = asyncio.Event()

    def send_now(self) -> None:
        self._is_due.set()

    async def introduce(self) -> None:
        """Join the roster now, if Redis answers quickly."""
        # The heartbeats meet any error again, and report it.
        with suppress(Exception):
            async with asyncio.timeout(_INTRODUCTION_TIMEOUT_S):
                await self._beat()

    async def sign_off(self) -> None:
        with suppress(*store.STORE_ERRORS):
            async with asyncio.timeout(1):
                await store.sign_off(self._link.redis, self._heartbeat.instance)

    async def keep_beating(self) -> None:
        while True:
            self._is_due.clear()
            self._monitor.faults.forget_expired(self._monitor.clock())
            try:
                # The next heartbeat is the confirmation.
                while await self._beat():
                    pass
            except store.STORE_ERRORS as error:
                self._link.note_loss(error)
            await wait_at_most(self._is_due, RETRY_S if self._link.is_lost else _LATEST_BEAT_S)

    async def _beat(self) -> bool:
        """Say whether we now act on a new version, for whose confirmation somebody may wait."""
        await self._hits.report()
        # A copy, since the heartbeat may change while we wait for the reply.
        beat, clock = replace(self._updated_heartbeat()), self._monitor.clock
        asked = clock()
        rejoined = 0 < self._keep_peers_until < asked
        urgency = self._announcements.urgency_of(beat, asked)
        known_version = 0 if rejoined else self._copy.version
        changes = await exchange_heartbeat(self._link.redis, beat, urgency, known_version)
        self._announcements.note_stored(beat, urgency, asked)
        if self._link.is_lost:
            self._link.note_return()
            self._keep_peers_until = clock() + _REJOIN_S
        elif rejoined:
            self._keep_peers_until = 0.0
        if changes is None:
            return False
        self._link.clock_offset_s = changes.now_s - clock()
        self._take_roster(changes)
        if changes.rules is not None:
            return await self._take_rules(changes.rules, changes, asked)
        self._heartbeat.version = changes.version
        return len(self._copy.peers) <= store.SMALL_FLEET

    def _updated_heartbeat(self) -> Heartbeat:
        beat, monitor = self._heartbeat, self._monitor
        beat.unparsed_connections = monitor.unparsed_connections
        beat.callees = sorted({*beat.callees, *monitor.external_hosts.names})
        hidden = (name for name in monitor.hidden_by_tls if not monitor.policies[name].declines_tls)
        beat.hidden_by_tls = sorted(hidden)
        beat.checks = dict(monitor.policies.checks_matched)
        beat.open_ages_s = monitor.open_ages_s()
        beat.java_agents = len(self._jvms.with_agents)
        beat.queued_records, beat.dropped_records = self._outbox.queued, self._outbox.dropped
        return beat

    def _take_roster(self, changes: Changes) -> None:
        beat, copy = self._heartbeat, self._copy
        # The others lost Redis too, and need a moment to report back.
        self._has_new_roster |= copy.apply(changes, keep_missing=bool(self._keep_peers_until))
        if self._has_new_roster:
            beat.replicas = len(copy.replicas)
            self._on_roster(Roster(copy.peers.values(), copy.directory, beat.host))
            # Only now, since Redis does not send a change again if that has failed.
            self._has_new_roster = False

    async def _take_rules(self, rules: list[bytes], changes: Changes, asked: float) -> bool:
        beat, understood = self._heartbeat, decode_rules(rules)
        self._monitor.faults.replace(understood, changes.now_s, asked)
        if not await self._jvms.confirm_rules():
            return False
        beat.joined = beat.joined or changes.version
        if not self._understands(rules, understood, changes.now_s):
            return False
        beat.version = changes.version
        return True

    def _understands(self, rules: list[bytes], understood: list[Rule], now_s: float) -> bool:
        """Say whether we can apply each rule that concerns us. If not, we must not confirm it."""
        ours = {self._heartbeat.service, *self._heartbeat.callees, *self._monitor.policies}
        unknown = {
            rule.id
            for rule in readable(rules, RuleHeader)
            if rule.service in ours and rule.expires_s > now_s
        } - {rule.id for rule in understood}
        for rule_id in unknown - self._unknown_rules:
            logger.warning("Cannot apply the fault %s. Run one version everywhere.", rule_id)
        self._unknown_rules = unknown
        return not unknown
