"""Put fault rules in force and take them out, with every sidecar's confirmation."""

import asyncio
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from meshsleuth.common.errors import FieldError, UserError
from meshsleuth.contracts.api.fault_groups import MAX_ACTIVE, FaultGroup
from meshsleuth.contracts.faults.rules import (
    CLAIMS_FIELD,
    HISTORY_S,
    HIT_REPORT_PAUSE_S,
    LAST_HIT_FIELD,
    encode_rule,
)
from meshsleuth.contracts.faults.spec import Fault, FaultSpec
from meshsleuth.contracts.redis import keys, store
from meshsleuth.diagnoser.control.confirmations import await_version
from meshsleuth.diagnoser.control.fault_renewal import store_renewals
from meshsleuth.diagnoser.control.fleet import Fleet, read_fleet

CONFIRM_S = 3.0
MAX_REMEMBERED = 1000
_CATCH_UP_S = 0.5
_HITS_ARRIVE_S = 10 * HIT_REPORT_PAUSE_S
"""With room for a sidecar that is short of CPU."""
_RETRY_S = 1.0
WITHDRAWN_S = 3600
"""Far longer than TCP or a proxy keeps trying to deliver the request of a dead client."""

# In one step, so that a withdrawal of their label either bars the faults or finds them whole.
_START_LUA = """
if KEYS[3] and redis.call('EXISTS', KEYS[3]) == 1 then return 0 end
for at = 1, #ARGV, 3 do
  redis.call('HSET', KEYS[1], ARGV[at], ARGV[at + 1])
  redis.call('HSET', KEYS[2], ARGV[at], ARGV[at + 2])
end
return 1
"""

# Only a rule that is still there: it may have been cleared while it awaited confirmation.
_EXTEND_LUA = f"""{store.BUMP_LUA}
if redis.call('HEXISTS', KEYS[5], ARGV[1]) == 0 then return 0 end
redis.call('HSET', KEYS[5], ARGV[1], ARGV[2])
redis.call('HSET', KEYS[6], ARGV[1], ARGV[3])
return bump_rules()
"""


class UnconfirmedError(UserError):
    def __init__(self, sidecars: Collection[str]) -> None:
        super().__init__(
            f"The fault was withdrawn: no confirmation from {', '.join(sorted(sidecars))}. "
            "Check with `meshsleuth status` that the sidecar runs and reaches Redis."
        )


class WithdrawnError(UserError):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"The label {label!r} was withdrawn in the last hour, so no fault starts with it. "
            "Use another label."
        )


class FaultControl:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._unstored: dict[str, Fault] = {}
        """Cleared faults whose end Redis has refused to store so far."""
        self._unstored_withdrawals: set[str] = set()
        self._storing: asyncio.Task[None] | None = None

    async def create(self, spec: FaultSpec, warning: str | None, *, dry_run: bool) -> Fault:
        concerned, silent = _concerned(spec, await read_fleet(self._redis))
        if silent:
            missed = f"It will not act in {', '.join(sorted(silent))} while that sidecar is silent."
            warning = f"{warning or ''} {missed}".lstrip()
        await self._require_room(1)
        fault_id = _new_id()
        fault, rule = _begin(spec, fault_id, warning, await store.now_s(self._redis))
        if dry_run:
            return fault
        await self._start(spec.label, {fault_id: (fault, rule)})
        if missing := await self._announce(concerned, CONFIRM_S):
            await self._redis.hdel(keys.RULES, fault_id)
            await self._redis.hdel(keys.FAULTS, fault_id)
            await self._announce(concerned - missing, _CATCH_UP_S)
            raise UnconfirmedError(missing)
        fault, rule = _begin(spec, fault_id, warning, await store.now_s(self._redis))
        names = (*store.BUMP_KEYS, keys.RULES, keys.FAULTS)
        version = await self._redis.eval(
            _EXTEND_LUA, len(names), *names, fault_id, rule, fault.model_dump_json()
        )
        if not version:
            return await self.read(fault_id) or fault
        await await_version(self._redis, int(version), concerned, _CATCH_UP_S)
        return fault

    async def _start(self, label: str | None, faults: Mapping[str, tuple[Fault, bytes]]) -> None:
        names = [keys.FAULTS, keys.RULES, *([keys.withdrawn(label)] if label else [])]
        values = list[str | bytes]()
        for fault_id, (fault, rule) in faults.items():
            values += (fault_id, fault.model_dump_json(), rule)
        is_barred = label in self._unstored_withdrawals
        if is_barred or not await self._redis.eval(_START_LUA, len(names), *names, *values):
            raise WithdrawnError(str(label))

    async def withdraw(self, label: str) -> list[Fault]:
        """Clear the faults with this label, and bar those whose start is still on its way."""
        try:
            await self._redis.set(keys.withdrawn(label), "", ex=WITHDRAWN_S)
        except ResponseError:
            self._unstored_withdrawals.add(label)
            self._keep_storing()
        faults = [fault for fault in await self.read_all() if fault.label == label]
        if not faults:
            return []
        await asyncio.sleep(_HITS_ARRIVE_S)
        return await self.clear(faults)

    async def replace_group(self, label: str, group: FaultGroup) -> list[Fault]:
        """Return the kept faults, then the added ones. The others of the label leave no history."""
        known = [fault for fault in await self._stored() if fault.label == label]
        kept = [fault.id for fault in known if fault.id in group.keep]
        # A renewal needs no confirmation: a sidecar that misses it only lets go sooner.
        is_change = bool(group.add) or len(kept) < len(known)
        fleet = await read_fleet(self._redis) if is_change else Fleet()
        await self._forget([fault.id for fault in known if fault.id not in kept])
        await store_renewals(self._redis, kept, group.ttl_s)
        added: dict[str, tuple[Fault, bytes]] = {}
        try:
            if group.add:
                await self._require_room(len(group.add))
            now_s = await store.now_s(self._redis)
            for spec in group.add:
                spec.label, spec.ttl_s = label, group.ttl_s
                while (fault_id := _new_id()) in added:
                    pass
                added[fault_id] = _begin(spec, fault_id, _why_idle(spec, fleet), now_s)
            if added:
                await self._start(label, added)
        finally:
            missing = await self._announce_to_all(fleet)
        if missing and added:
            await self._forget(added)
            await store.bump_version(self._redis)
            raise UnconfirmedError(missing)
        ids = [*kept, *added]
        stored = await self._redis.hmget(keys.FAULTS, ids) if ids else []
        return await self._with_progress([text for text in stored if text])

    async def _stored(self) -> list[Fault]:
        return [Fault.model_validate_json(text) for text in await self._redis.hvals(keys.FAULTS)]

    async def _forget(self, fault_ids: Collection[str]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for fault_id in fault_ids:
            pipeline.hdel(keys.RULES, fault_id)
            pipeline.hdel(keys.FAULTS, fault_id)
            pipeline.delete(keys.matched(fault_id))
        await pipeline.execute()

    async def _require_room(self, count: int) -> None:
        if await self._tidy() + count > MAX_ACTIVE:
            raise UserError(f"{MAX_ACTIVE} faults are active, which is the limit. Clear some.")

    async def read_all(self) -> list[Fault]:
        """Return the faults that are remembered, newest first."""
        stored = await self._redis.hgetall(keys.FAULTS)
        return await self._with_progress([stored[key] for key in sorted(stored, reverse=True)])

    async def read(self, fault_id: str) -> Fault | None:
        """Return one fault. Its count includes the calls that have just been answered."""
        await asyncio.sleep(_HITS_ARRIVE_S)
        stored = await self._redis.hget(keys.FAULTS, fault_id)
        return (await self._with_progress([stored]))[0] if stored else None

    async def clear(self, faults: list[Fault]) -> list[Fault]:
        """End faults, and return once the sidecars that can hear us have stopped applying them."""
        now = datetime.fromtimestamp(await store.now_s(self._redis), UTC)
        for fault in faults:
            if fault.ends_at > now:
                fault.state = "cleared" if fault.state == "active" else fault.state
                fault.ends_at = now
        try:
            await self._store_ends(faults)
        except ResponseError:
            # A Redis whose disk or memory is full still passes messages on.
            for fault in faults:
                await self._redis.publish(keys.CLEARED, fault.id)
                self._unstored[fault.id] = fault
            self._keep_storing()
        return await self._with_progress([fault.model_dump_json() for fault in faults])

    async def _store_ends(self, faults: Sequence[Fault]) -> None:
        for fault in faults:
            await self._redis.hdel(keys.RULES, fault.id)
            await self._redis.hset(keys.FAULTS, fault.id, fault.model_dump_json())
        await self._announce_to_all(await read_fleet(self._redis))

    def _keep_storing(self) -> None:
        if self._storing is None or self._storing.done():
            self._storing = asyncio.create_task(self._store_ends_later())

    async def _store_ends_later(self) -> None:
        while self._unstored or self._unstored_withdrawals:
            await asyncio.sleep(_RETRY_S)
            faults = list(self._unstored.values())
            with suppress(*store.STORE_ERRORS):
                for fault in faults:
                    # Again, for a sidecar that was not listening.
                    await self._redis.publish(keys.CLEARED, fault.id)
                await self._store_ends(faults)
                for fault in faults:
                    del self._unstored[fault.id]
                for label in list(self._unstored_withdrawals):
                    await self._redis.set(keys.withdrawn(label), "", ex=WITHDRAWN_S)
                    self._unstored_withdrawals.remove(label)

    async def _with_progress(self, stored: Sequence[str | bytes]) -> list[Fault]:
        faults = [Fault.model_validate_json(text) for text in stored]
        faults = [self._unstored.get(fault.id, fault).model_copy() for fault in faults]
        pipeline = self._redis.pipeline(transaction=False)
        for fault in faults:
            pipeline.hgetall(keys.matched(fault.id))
        counts = await pipeline.execute()
        now_s = await store.now_s(self._redis)
        for fault, by_boot in zip(faults, counts, strict=True):
            claims = int(by_boot.pop(CLAIMS_FIELD.encode(), 0))
            last_hit_s = by_boot.pop(LAST_HIT_FIELD.encode(), None)
            fault.matched = sum(map(int, by_boot.values()))
            left_s = fault.ends_at.timestamp() - now_s
            if fault.entry and fault.max_count:
                fault.chosen = min(claims, fault.max_count)
            used = fault.matched if fault.chosen is None else fault.chosen
            if fault.state == "active" and fault.max_count and used >= fault.max_count:
                fault.state = "spent"
                if last_hit_s and not fault.entry:
                    over_s = float(last_hit_s) + fault.fault.lingers_s
                    # A call can be hit before the last sidecar has confirmed the fault's start.
                    over_s = max(over_s, fault.started_at.timestamp())
                    if over_s < fault.ends_at.timestamp():
                        fault.ends_at = datetime.fromtimestamp(over_s, UTC)
            elif fault.state == "active" and left_s <= 0:
                fault.state = "expired"
            fault.remaining_s = round(left_s, 3) if fault.state == "active" else 0
        return faults

    async def _tidy(self) -> int:
        """Drop ended rules and old history, and return how many faults are active."""
        faults = await self.read_all()
        ended = [fault for fault in faults if fault.state != "active"]
        now_s = await store.now_s(self._redis)
        pipeline = self._redis.pipeline(transaction=False)
        old = []
        for age, fault in enumerate(ended):
            expires_s = fault.started_at.timestamp() + fault.ttl_s
            # The calls that used up its `max_count` may still be under way.
            if not (fault.state == "spent" and not fault.point and expires_s > now_s):
                pipeline.hdel(keys.RULES, fault.id)
            if age >= MAX_REMEMBERED or fault.ends_at.timestamp() < now_s - HISTORY_S:
                old.append(fault.id)
        await pipeline.execute()
        await self._forget(old)
        return len(faults) - len(ended)

    async def _announce(self, instances: set[str], timeout_s: float) -> set[str]:
        version = await store.bump_version(self._redis)
        return await await_version(self._redis, version, instances, timeout_s)

    async def _announce_to_all(self, fleet: Fleet) -> set[str]:
        return await self._announce({beat.instance for beat in fleet.speaking}, CONFIRM_S)


def _new_id() -> str:
    """Ids sort by age, which is also the order in which sidecars apply rules."""
    return f"{time.time_ns() // 10**6:011x}{secrets.token_hex(2)}"


def _begin(
    spec: FaultSpec, fault_id: str, warning: str | None, now_s: float
) -> tuple[Fault, bytes]:
    rule = spec.rule(fault_id, now_s + spec.ttl_s)
    fault = Fault(
        **spec.model_dump(by_alias=True),
        id=fault_id,
        state="active",
        started_at=datetime.fromtimestamp(now_s, UTC),
        ends_at=datetime.fromtimestamp(rule.expires_s, UTC),
        remaining_s=spec.ttl_s,
        warning=warning,
    )
    return fault, encode_rule(rule)


def _why_idle(spec: FaultSpec, fleet: Fleet) -> str | None:
    """In a group this is only a warning, so that one service's restart does not end the rest."""
    try:
        _concerned(spec, fleet)
    except UnconfirmedError:
        return f"It will not act while the sidecars of {spec.service} are silent."
    except FieldError as error:
        return str(error)
    return None


def _concerned(spec: FaultSpec, fleet: Fleet) -> tuple[set[str], set[str]]:
    """Return the live and the silent sidecars that would apply it. No live one is an error."""
    sidecars = fleet.sidecars
    beats = [sidecar.heartbeat for sidecar in sidecars]
    services = {name for beat in beats for name in (beat.service, *beat.callees)}
    services |= {one.service for one in fleet.containers} | {
        one.service for one in fleet.virtual_services
    }
    known = ", ".join(sorted(services)) or "none"
    receivers = (b for b in beats if b.listens or (b.transparent and not b.inbound_left_alone))
    own = {b.instance for b in receivers if b.service == spec.service}
    entry = spec.entry and spec.entry.partition(" ")[0]
    if entry and entry not in {beat.service for beat in beats}:
        raise FieldError("entry", f"{entry!r} has no sidecar. Known services: {known}.")
    after = (step for earlier in spec.after or () for step in earlier.path)
    for field, steps in (("via", spec.via or ()), ("after", after)):
        if unseen := next((step.service for step in steps if step.service not in services), None):
            raise FieldError(field, f"no sidecar sees {unseen!r}. Known services: {known}.")
    if spec.point:
        own = {b.instance for b in beats if b.service == spec.service and b.java_agents}
    callers = [b for b in beats if spec.service in (services if b.transparent else b.callees)]
    if not (own or callers or spec.point):
        # A worker listens on no port. Its own sidecar acts on the messages that it is given.
        own = {b.instance for b in beats if b.service == spec.service}
    if not own and not callers:
        raise FieldError("service", f"no sidecar sees {spec.service!r}. Known services: {known}.")
    named = {beat.instance for beat in callers if spec.caller in (None, beat.service)}
    if spec.caller and not named:
        raise FieldError(
            "from",
            f"no sidecar of {spec.caller!r} calls {spec.service!r}. "
            f"Its callers: {', '.join(sorted({beat.service for beat in callers})) or 'none'}.",
        )
    silent = {sidecar.heartbeat.instance for sidecar in sidecars if sidecar.state == "silent"}
    actors = own or named
    if actors <= silent:
        raise UnconfirmedError(actors)
    actors = actors | named if spec.caller else actors
    if entry:
        # Each sidecar on the way passes the transaction's choice on.
        return {beat.instance for beat in beats} - silent, actors & silent
    return actors - silent, actors & silent
