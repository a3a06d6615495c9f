"""Many sidecars in one process: `python -m ... REDIS_URL FIRST COUNT`.

Each has its own connections to Redis, and runs the product's heartbeats, subscriptions, sampler
and record sender. Only the proxy and the measurements are made up. SIGUSR1 replaces one of them.
"""

import asyncio
import gc
import random
import secrets
import signal
import sys
import time

import uvloop
from redis.asyncio import Redis

from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.contracts.fleet.roster_changes import publish_parts
from meshsleuth.contracts.metrics.measurements import CpuLimit, Measurements
from meshsleuth.contracts.metrics.names import RESOURCES
from meshsleuth.contracts.records import Saturation
from meshsleuth.contracts.redis import store
from meshsleuth.sidecar.control.fault_hits import FaultHits
from meshsleuth.sidecar.control.heartbeats import Heartbeats
from meshsleuth.sidecar.control.record_sender import RecordSender
from meshsleuth.sidecar.control.redis_link import RedisLink
from meshsleuth.sidecar.control.subscriptions import Subscriptions
from meshsleuth.sidecar.java.jvms import Jvms
from meshsleuth.sidecar.metrics.meter import Meter
from meshsleuth.sidecar.metrics.sampler import Sampler
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.recording.outbox import Outbox
from meshsleuth.sidecar.recording.traffic_counts import TrafficCounts
from tests.diagnoser.records import records_of, tree
from tests.sidecar.monitors import monitor_for

REPLICAS, OPERATIONS = 2, 5
CALLS_PER_S = 0.5
"""That each sidecar's service answers."""
_STARTS_AT_ONCE = 25


class _Gauge:
    def read(self, _: CpuLimit | None) -> Saturation:
        return Saturation(0.0, None, 0, 8, 0.25, 0.0)


async def _measure() -> tuple[Measurements, list[int]]:
    levels = {name: random.uniform(1, 1e8) for name in RESOURCES if name != "cpu_cores"}
    return Measurements(time.monotonic(), levels, {"cgroup": time.monotonic() / 100}), []


class SimulatedSidecar:
    def __init__(self, url: str, number: int) -> None:
        self.number, self.service = number, f"service-{number // REPLICAS}"
        self._name, own = f"{self.service}-{secrets.token_hex(5)}", secrets.token_hex(18)
        address = f"10.0.{number // 250}.{number % 250 + 1}"
        self._container = Container(own, self._name, self.service, "running", [address], [8080])
        self._container.endpoints = [f"{address}:8080"]
        beat = Heartbeat(own, self.service, [], [], [], transparent=True, container=own)
        beat.host = self._name
        self.outbox = outbox = Outbox(secrets.token_hex(8))
        self.traffic = TrafficCounts(self.service, outbox.boot, time.monotonic())
        self._link = link = RedisLink(url)
        self._monitor = monitor = monitor_for(self.service, outbox, time.monotonic)
        hits, jvms = FaultHits(link, outbox.boot), Jvms(self.service, monitor.faults)
        self._meter = Meter(_measure, jvms)
        self._heartbeats = Heartbeats(link, beat, monitor, outbox, jvms, hits, self._take_roster)
        self._subscriptions = Subscriptions(
            link, beat, monitor.faults, jvms, self._heartbeats.send_now, print
        )
        self._records = RecordSender(link, outbox, monitor.policies, monitor.fields, hits.report)
        self._sampler = Sampler(
            self.service, lambda: self._name, outbox, lambda: link.clock_offset_s, self._report_now
        )

    def _take_roster(self, roster: Roster) -> None:
        self._monitor.roster = roster

    def _report_now(self) -> None:
        self._heartbeats.send_now()
        self._records.send_now()

    async def start(self, attacher: Redis) -> None:
        await publish_parts(attacher, {self._name: Directory([self._container])})
        await self._heartbeats.introduce()
        jobs = (
            self._heartbeats.keep_beating(),
            self._subscriptions.keep_listening(),
            self._records.keep_sending(),
            self._sampler.sample(self.traffic, self._meter, _Gauge(), lambda: 0),
        )
        self._jobs = [asyncio.create_task(job) for job in jobs]

    async def stop(self, attacher: Redis) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.wait(self._jobs)
        await self._heartbeats.sign_off()
        await self._records.send_last_records()
        await self._link.redis.aclose()
        await publish_parts(attacher, {self._name: None})


def _transact(caller: SimulatedSidecar, callee: SimulatedSidecar) -> None:
    """A user calls one service, which calls another: two calls, and three records."""
    operation = f"GET /things-{random.randrange(OPERATIONS)}"
    inner = tree(callee.service, operation=operation, own_ms=random.lognormvariate(1, 0.3))
    records = records_of(tree(caller.service, inner, operation=operation), time.monotonic())
    trace = secrets.token_hex(16)
    for record, sidecar in zip(records, (callee, caller, caller), strict=True):
        record.trace = trace
        sidecar.outbox.add(trace, record)
        if not record.is_caller_view:
            sidecar.traffic.count(record.service, False, record.duration_ms)


async def simulate(url: str, first: int, count: int) -> None:
    attacher, replacements = store.connect(url), set()
    sidecars = [SimulatedSidecar(url, number) for number in range(first, first + count)]
    for at in range(0, count, _STARTS_AT_ONCE):
        await asyncio.gather(*(one.start(attacher) for one in sidecars[at : at + _STARTS_AT_ONCE]))
    turns = iter(random.sample(range(count), count))

    async def replace(at: int) -> None:
        old, new = sidecars[at], SimulatedSidecar(url, sidecars[at].number)
        await new.start(attacher)
        sidecars[at] = new
        await old.stop(attacher)

    asyncio.get_running_loop().add_signal_handler(
        signal.SIGUSR1, lambda: replacements.add(asyncio.create_task(replace(next(turns))))
    )
    due = time.monotonic()
    while True:
        await asyncio.sleep(0.02)
        while due < time.monotonic():
            due += 2 / (CALLS_PER_S * count)
            at = random.randrange(count)
            _transact(sidecars[at], sidecars[(at + REPLICAS) % count])


if __name__ == "__main__":
    # A collection would walk hundreds of rosters, and stall their sidecars as no real one does.
    gc.disable()
    uvloop.run(simulate(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
