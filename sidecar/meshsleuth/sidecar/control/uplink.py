"""A sidecar's side of Redis: send records and heartbeats, and follow the rules and the roster.

It runs beside the proxy, which never waits for it.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.faults.rules import (
    CLAIMS_FIELD,
    HISTORY_S,
    LAST_HIT_FIELD,
    Rule,
    RuleHeader,
)
from meshsleuth.contracts.fleet.decoding import readable
from meshsleuth.contracts.fleet.directory import Directory, decode_directory
from meshsleuth.contracts.fleet.heartbeats import (
    INTERVAL_S,
    SILENT_AFTER_S,
    Heartbeat,
    decode_heartbeats,
)
from meshsleuth.contracts.injection_points import ANSWER_KEPT_S, Inquiry
from meshsleuth.contracts.redis import keys, store
from meshsleuth.contracts.redis.errors import explain
from meshsleuth.sidecar.java.jvms import Jvms
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.recording.outbox import Outbox
from meshsleuth.sidecar.supervision import Job

logger = logging.getLogger(__name__)

FLUSH_INTERVAL_S = 0.2
_CLAIM_TIMEOUT_S = 1.0
_INTRODUCTION_TIMEOUT_S = 0.3
"""The container's connections wait meanwhile."""
_RETRY_S = 0.5
_FULL_STREAM_PAUSE_S = 0.005
_LATEST_BEAT_S = 1.2 * INTERVAL_S
_REJOIN_S = 3 * INTERVAL_S

_CONTROL_KEYS = (
    keys.VERSION,
    keys.ALIVE,
    keys.HEARTBEATS,
    keys.LAST_SEEN,
    keys.RULES,
    keys.DIRECTORY,
)
_SYNC_LUA = f"""{store.BUMP_LUA}
redis.call('HSET', KEYS[3], ARGV[1], ARGV[2])
redis.call('HSET', KEYS[4], ARGV[1], whole(now))
local changes = redis.call('ZADD', KEYS[2], whole(now), ARGV[1])
  + redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', whole(now - {SILENT_AFTER_S * 1000}))
local version = redis.call('GET', KEYS[1])
if changes > 0 or not version or ARGV[3] == '0' then version = bump() end
if version == ARGV[3] then return {{}} end
local sidecars = {{}}
for _, instance in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do
  sidecars[#sidecars + 1] = redis.call('HGET', KEYS[3], instance) or nil
end
local directory = redis.call('GET', KEYS[6]) or ''
return {{version, whole(now), sidecars, redis.call('HVALS', KEYS[5]), directory}}
"""


class Uplink:
    def __init__(self, url: str, heartbeat: Heartbeat, outbox: Outbox) -> None:
        self._url = url
        self._redis = store.connect(url)
        self._heartbeat = heartbeat
        self._outbox = outbox
        self._reported: dict[str, int] = {}
        self._unknown_rules: set[str] = set()
        self._lost = self._has_news = False
        self._keep_peers_until = 0.0
        self.clock_offset_s = 0.0
        """From our monotonic clock to Redis's."""
        self.on_directory: Callable[[Directory], None] = lambda _: None
        self.on_logged_exception: Callable[[Report], None] = lambda _: None
        self.jvms: Jvms | None = None
        self._changed, self._has_records, self._full = (asyncio.Event() for _ in range(3))
        outbox.on_first, outbox.on_full = self._has_records.set, self._full.set

    def jobs(self, monitor: Monitor) -> dict[str, Job]:
        return {
            "heartbeats": partial(self._keep_in_sync, monitor),
            "subscriptions": partial(self._listen_for_changes, monitor),
        }

    def report_now(self) -> None:
        """Waking up is most of an idle sidecar's cost, so a second's chores are done together."""
        self._changed.set()
        self._full.set()

    def announce(self) -> None:
        """Make the other sidecars read our heartbeat again."""
        self._has_news = True
        self._changed.set()

    async def introduce(self, monitor: Monitor) -> None:
        """Join the roster now, if Redis answers quickly."""
        # The heartbeats meet any error again, and report it.
        with suppress(Exception):
            async with asyncio.timeout(_INTRODUCTION_TIMEOUT_S):
                await self._sync(monitor)

    async def sign_off(self) -> None:
        with suppress(*store.STORE_ERRORS):
            async with asyncio.timeout(1):
                await store.sign_off(self._redis, self._heartbeat.instance)

    async def close(self, monitor: Monitor) -> None:
        """Hand in the last records."""
        with suppress(*store.STORE_ERRORS):
            async with asyncio.timeout(2):
                await self._flush(monitor)
                while self._outbox.queued:
                    await asyncio.sleep(_FULL_STREAM_PAUSE_S)
                    await self._flush(monitor)
        await self._redis.aclose()

    async def claim(self, rule: Rule) -> int | None:
        if self._lost:
            return None
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hincrby(keys.matched(rule.id), CLAIMS_FIELD)
        pipeline.expire(keys.matched(rule.id), HISTORY_S)
        try:
            async with asyncio.timeout(_CLAIM_TIMEOUT_S):
                return int((await pipeline.execute())[0])
        except store.STORE_ERRORS:
            return None

    async def _keep_in_sync(self, monitor: Monitor) -> None:
        while True:
            self._changed.clear()
            monitor.faults.forget_expired(monitor.clock())
            try:
                # After a change, go again at once: that heartbeat is the confirmation.
                while await self._sync(monitor):
                    pass
            except store.STORE_ERRORS as error:
                self._note_loss(error)
            await _wait(self._changed, _RETRY_S if self._lost else _LATEST_BEAT_S)

    async def _sync(self, monitor: Monitor) -> bool:
        await self._report_matches(monitor)
        beat = self._heartbeat
        beat.unparsed_connections = monitor.unparsed_connections
        beat.callees = sorted({*beat.callees, *monitor.external_hosts.names})
        beat.checks = dict(monitor.policies.checks_matched)
        beat.java_agents = len(self.jvms.with_agents) if self.jvms else 0
        beat.queued_records, beat.dropped_records = self._outbox.queued, self._outbox.dropped
        asked = monitor.clock()
        rejoined = 0 < self._keep_peers_until < asked
        # With version 0, the script tells all sidecars to read the roster again.
        known_version = 0 if self._has_news else -1 if rejoined else beat.version
        self._has_news = False
        arguments = (beat.instance, msgspec.json.encode(beat), known_version)
        reply = await self._redis.eval(_SYNC_LUA, len(_CONTROL_KEYS), *_CONTROL_KEYS, *arguments)
        if self._lost:
            logger.warning("Redis is back.")
            self._lost, self._keep_peers_until = False, monitor.clock() + _REJOIN_S
        elif rejoined:
            self._keep_peers_until = 0.0
        if not reply:
            return False
        version, now_ms, sidecars, rules, directory = reply
        peers = {peer.instance: peer for peer in decode_heartbeats(sidecars)}
        if self._keep_peers_until:
            # The others lost Redis too, and need a moment to report back.
            peers = {peer.instance: peer for peer in monitor.roster.sidecars} | peers
        beat.replicas = sum(peer.service == beat.service for peer in peers.values())
        known = decode_directory(directory) if directory else monitor.roster.directory
        monitor.roster = Roster(peers.values(), known, beat.host)
        self.on_directory(known)
        self.clock_offset_s = int(now_ms) / 1000 - monitor.clock()
        understood = readable(rules, Rule)
        monitor.faults.replace(understood, int(now_ms) / 1000, asked)
        if self.jvms and not await self.jvms.confirm_rules():
            return False
        beat.joined = beat.joined or int(version)
        if not self._understands(rules, understood, int(now_ms) / 1000, monitor):
            # Any version but 0, which would announce a new sidecar with each heartbeat.
            beat.version = beat.version or 1
            return False
        beat.version = int(version)
        return True

    def _understands(
        self, rules: list[bytes], understood: list[Rule], now_s: float, monitor: Monitor
    ) -> bool:
        """Say whether we can apply each rule that concerns us. If not, we must not confirm it."""
        ours = {self._heartbeat.service, *self._heartbeat.callees, *monitor.policies}
        unknown = {
            rule.id
            for rule in readable(rules, RuleHeader)
            if rule.service in ours and rule.expires_s > now_s
        } - {rule.id for rule in understood}
        for rule_id in unknown - self._unknown_rules:
            logger.warning("Cannot apply the fault %s. Run one version everywhere.", rule_id)
        self._unknown_rules = unknown
        return not unknown

    async def _report_matches(self, monitor: Monitor) -> None:
        matched = monitor.faults.matched
        news = {fault: hits for fault, hits in matched.items() if self._reported.get(fault) != hits}
        if news:
            pipeline = self._redis.pipeline(transaction=False)
            now_s = monitor.clock() + self.clock_offset_s
            for fault, hits in news.items():
                fields: Any = {self._outbox.boot: hits, LAST_HIT_FIELD: now_s}
                pipeline.hset(keys.matched(fault), mapping=fields)
                pipeline.expire(keys.matched(fault), HISTORY_S)
            await pipeline.execute()
            self._reported |= news

    async def _report_renames(self, monitor: Monitor) -> None:
        for service, policy in list(monitor.policies.items()):
            for old, new in list(policy.namer.renames.items()):
                await self._redis.hset(keys.RENAMES, f"{service} {old}", new)
                await self._redis.expire(keys.RENAMES, HISTORY_S)
                if policy.namer.renames.get(old) == new:  # It may have changed meanwhile.
                    del policy.namer.renames[old]

    async def _hear(self, message: dict[str, Any], monitor: Monitor) -> None:
        if message["type"] != "message" or message["channel"] == keys.CHANGES.encode():
            # Only a shortcut: the heartbeat finds every change within a second anyway.
            self._changed.set()
        elif message["channel"] == keys.CLEARED.encode():
            monitor.faults.clear(message["data"].decode())
            if self.jvms:
                await self.jvms.confirm_rules()
        elif message["channel"] == keys.INQUIRIES.encode():
            await self._list_points(msgspec.msgpack.decode(message["data"], type=Inquiry))
        else:
            self.on_logged_exception(msgspec.msgpack.decode(message["data"], type=Report))

    async def _list_points(self, inquiry: Inquiry) -> None:
        beat, key = self._heartbeat, keys.listings(inquiry.token)
        if self.jvms and inquiry.service == beat.service and (found := await self.jvms.listing()):
            pipeline = self._redis.pipeline(transaction=False)
            pipeline.hset(key, mapping={beat.instance: msgspec.msgpack.encode(found)})
            pipeline.expire(key, ANSWER_KEPT_S)
            await pipeline.execute()

    async def _listen_for_changes(self, monitor: Monitor) -> None:
        logged = keys.logged_exceptions(self._heartbeat.instance)
        while True:
            with suppress(*store.STORE_ERRORS):
                async with self._redis.pubsub() as channel:
                    await channel.subscribe(keys.CHANGES, keys.CLEARED, keys.INQUIRIES, logged)
                    while True:
                        if message := await channel.get_message(timeout=60):
                            await self._hear(message, monitor)
            await asyncio.sleep(_RETRY_S)

    async def send_records(self, monitor: Monitor) -> None:
        while True:
            await self._has_records.wait()
            await _wait(self._full, FLUSH_INTERVAL_S)
            self._full.clear()
            try:
                while await self._flush(monitor):
                    pass
            except store.STORE_ERRORS as error:
                self._note_loss(error)
                await asyncio.sleep(_RETRY_S)
            if not self._outbox.queued:
                self._has_records.clear()

    async def _flush(self, monitor: Monitor) -> bool:
        """Send one batch to each partition, and say whether one of them has more waiting."""
        await self._report_matches(monitor)
        await self._report_renames(monitor)
        if self._heartbeat.checks != monitor.policies.checks_matched:
            # A check's first call must not be counted while that check still seems unused.
            self._changed.set()
        if self._lost:
            # Cheaper than encoding a full queue for nothing, twice a second.
            await self._redis.ping()
        taken = await store.append_batches(self._redis, self._outbox.batches(monitor.clock()))
        return sum(map(self._outbox.acknowledge, taken)) > 0

    def _note_loss(self, error: Exception) -> None:
        if not self._lost:
            self._lost = True
            logger.warning("%s Traffic flows, and records wait.", explain(error, self._url))


async def _wait(event: asyncio.Event, timeout_s: float) -> None:
    timer = asyncio.get_running_loop().call_later(timeout_s, event.set)
    await event.wait()
    timer.cancel()
