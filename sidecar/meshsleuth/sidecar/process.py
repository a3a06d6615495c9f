"""Wire up one sidecar, and run it until it is told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop
from mitmproxy.master import Master
from msgspec.structs import replace

from meshsleuth.common.addresses import Address, cannot_listen
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.fleet.directory import OWN_GROUP
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.contracts.launching.messages import Status
from meshsleuth.contracts.logs.excerpts import Excerpt
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.control.attacher_link import AttacherLink
from meshsleuth.sidecar.control.fault_hits import FaultHits
from meshsleuth.sidecar.control.heartbeats import Heartbeats
from meshsleuth.sidecar.control.home_network import HomeNetwork
from meshsleuth.sidecar.control.record_sender import RecordSender
from meshsleuth.sidecar.control.redis_link import RedisLink
from meshsleuth.sidecar.control.subscriptions import Subscriptions
from meshsleuth.sidecar.faults.active_rules import Faults
from meshsleuth.sidecar.interception import handover
from meshsleuth.sidecar.interception.interceptor import Interceptor
from meshsleuth.sidecar.interception.kernel.socket_table import SocketFinder
from meshsleuth.sidecar.interception.own_ports import listen_on_free_port
from meshsleuth.sidecar.interception.upstream_queues import UpstreamQueues
from meshsleuth.sidecar.java.jvms import Jvms
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.linking.trace_headers import new_call_id
from meshsleuth.sidecar.metrics.meter import Meter
from meshsleuth.sidecar.metrics.process_tree_reader import ProcessTreeReader
from meshsleuth.sidecar.metrics.sampler import Sampler
from meshsleuth.sidecar.metrics.saturation import SaturationGauge
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.otlp.export_reader import OTLP_INTAKE, ExportReader
from meshsleuth.sidecar.otlp.sink import start_sink
from meshsleuth.sidecar.peers.dns_packets import DnsEvent, read_events
from meshsleuth.sidecar.peers.failed_lookups import FailedLookups
from meshsleuth.sidecar.peers.refused_connects import refused_addresses
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.policies import Policies, Policy, read_config
from meshsleuth.sidecar.protocols.selection import LayerSelector
from meshsleuth.sidecar.proxy.connection_handler import Engine
from meshsleuth.sidecar.proxy.port_forwards import PortForwards
from meshsleuth.sidecar.recording.exception_reports import ExceptionReports
from meshsleuth.sidecar.recording.outbox import Outbox
from meshsleuth.sidecar.recording.recorder import Recorder
from meshsleuth.sidecar.recording.traffic_counts import TrafficCounts
from meshsleuth.sidecar.settings import Port, Settings
from meshsleuth.sidecar.shutdown.drain import drain_connections
from meshsleuth.sidecar.shutdown.last_bytes import deliver_last_bytes
from meshsleuth.sidecar.supervision import Job, Supervisor

logger = logging.getLogger(__name__)

_DEADLINE_SWEEP_S = 0.1
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""Ten times the default of Python 3.13."""


class Access(NamedTuple):
    """What a forked sidecar has opened while it still had the launcher's rights."""

    dns_socket: socket.socket | None = None
    icmp_sockets: Sequence[socket.socket] = ()
    home: HomeNetwork | None = None
    """Only the sidecar of a pod has one."""


def run(
    settings: Settings, attacher: AttacherLink | None = None, access: Access | None = None
) -> None:
    access = access or Access()
    if settings.transparent and not attacher and os.getegid() != OWN_GROUP:
        raise UserError(
            "--transparent redirects all TCP in this network namespace but its own, which it "
            f"knows by the group id {OWN_GROUP}. Use `meshsleuth attach`, which sets that up."
        )
    # Each connection takes two descriptors, and the application's own limit may be high.
    with suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else 10240, hard))

    async def serve() -> None:
        await Sidecar(settings, attacher, access).serve()

    uvloop.run(serve(), loop_factory=access.home.new_loop if access.home else uvloop.new_event_loop)


class Sidecar:
    def __init__(self, settings: Settings, attacher: AttacherLink | None, access: Access) -> None:
        self._is_in_pod = access.home is not None
        self._settings = settings
        self._attacher = attacher
        self._status = Status(str(settings.config) if settings.config else None)
        self._heartbeat = _first_heartbeat(settings)
        self._supervisor = Supervisor()
        self._heartbeat.job_restarts = self._supervisor.restarts
        self._outbox = Outbox(boot=new_call_id())
        self._link = link = RedisLink(settings.redis_url)
        self._hits = hits = FaultHits(link, self._outbox.boot)
        self._sampler = Sampler(
            settings.service,
            lambda: self._monitor.roster.name_of(self._heartbeat.instance),
            self._outbox,
            lambda: link.clock_offset_s,
            self._report_now,
        )
        self._traffic = TrafficCounts(settings.service, self._outbox.boot, time.monotonic())
        self._policies, linker = Policies(), Linker()
        if settings.config:
            self._apply(settings.config)
        self._reports = ExceptionReports(linker, self._outbox, time.monotonic, self._names)
        faults = Faults(hits.claim, hits.counts, hits.report_soon)
        self._monitor = Monitor(
            settings.service,
            self._policies,
            linker,
            Recorder(self._outbox, self._traffic, self._watch_lookups(access)),
            ExportReader(self._reports.take, self._sampler.add_own),
            faults,
            time.monotonic,
        )
        self._jvms = jvms = Jvms(settings.service, faults)
        self._heartbeats = Heartbeats(
            link, self._heartbeat, self._monitor, self._outbox, jvms, hits, self._take_roster
        )
        self._subscriptions = Subscriptions(
            link,
            self._heartbeat,
            faults,
            jvms,
            self._heartbeats.send_now,
            self._take_from_log,
        )
        self._records = RecordSender(
            link, self._outbox, self._policies, self._monitor.fields, self._before_records
        )
        self._monitor.instance = self._heartbeat.instance
        self._monitor.publications.redis = link.redis
        processes = attacher or (None if settings.pid is None else ProcessTreeReader(settings.pid))
        self._meter = Meter(processes.measure, self._jvms) if processes else None
        if processes and sys.platform == "linux":
            with suppress(OSError):
                self._monitor.owners.enable(SocketFinder().of_service, processes.find_owners)
        self._engine = _engine(settings, self._monitor)
        self._interceptor: Interceptor | None = None
        self._stop = asyncio.Event()

    async def serve(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        sink = await self._start()
        # What start-up made lives for ever, so collections need not walk it.
        gc.freeze()
        # Most calls outlive the usual threshold, since the linker remembers them.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        async with asyncio.TaskGroup() as group:

            def supervised(jobs: dict[str, Job]) -> list[asyncio.Task[None]]:
                return [group.create_task(self._supervisor.run(*job)) for job in jobs.items()]

            until_stop, to_the_end = supervised(self._jobs()), supervised(self._lasting_jobs())
            await self._stop.wait()
            for job in until_stop:
                job.cancel()
            await self._leave()
            for work in list(filter(self._monitor.works.has_begun, self._monitor.works.open)):
                self._monitor.end_work(work)
            sink.close()
            for job in to_the_end:
                job.cancel()
        await self._records.send_last_records()
        await self._link.redis.aclose()
        await self._engine.master.done()

    async def _start(self) -> asyncio.Server:
        settings = self._settings
        for port in settings.ports:
            await self._listen(port)
        sink, collector = await start_sink(
            listen_on_free_port("127.0.0.1")[0]
            if settings.transparent
            else socket.create_server(("127.0.0.1", 0))
        )
        if settings.otlp:
            await self._listen(Port(settings.otlp, collector, OTLP_INTAKE))
        # `Master.run` would only add an eager task factory, which uvloop does not support.
        await self._engine.master.running()
        if settings.transparent:
            # Last, since from here on the container's connections wait for us.
            self._interceptor = Interceptor(self._heartbeat, collector, self._port_forwards())
            self._interceptor.on_change = self._report
            self._interceptor.on_bypass = self._heartbeats.send_now
            # The first calls should already know who else has a sidecar.
            await self._heartbeats.introduce()
            await self._interceptor.listen(self._engine)
        self._report()
        logger.info("The sidecar of %s is running.", settings.service)
        return sink

    def _port_forwards(self) -> PortForwards | None:
        if not (self._is_in_pod and self._attacher):
            return None
        find_owners = partial(self._attacher.find_owners, anew=True)
        return PortForwards(self._settings.service, SocketFinder().inode_of, find_owners)

    def _jobs(self) -> dict[str, Job]:
        jobs: dict[str, Job] = {"heartbeats": self._heartbeats.keep_beating}
        jobs["subscriptions"] = self._subscriptions.keep_listening
        jobs["fault hits"] = self._hits.keep_reporting
        jobs["samples"] = partial(
            self._sampler.sample,
            self._traffic,
            self._meter,
            self._saturation_gauge(),
            lambda: self._engine.admission.refused,
        )
        jobs["metrics"] = partial(self._sampler.scrape, lambda: self._own_policy.metrics_url)
        jobs["open calls"] = self._watch_connections
        if self._interceptor:
            jobs |= self._interceptor.jobs(self._sampler.next_second)
        return jobs

    def _saturation_gauge(self) -> SaturationGauge:
        if interceptor := self._interceptor:
            return SaturationGauge(lambda: interceptor.unaccepted_connections)
        upstreams = [port.upstream for port in self._settings.ports if port.callee is None]
        queues = UpstreamQueues(upstreams, lambda: bool(self._engine.connections))
        return SaturationGauge(queues.unaccepted_connections)

    def _lasting_jobs(self) -> dict[str, Job]:
        """Those that go on while open requests finish."""
        jobs: dict[str, Job] = {"deadlines": self._sweep}
        jobs["records"] = self._records.keep_sending
        jobs["works"] = self._watch_works
        if self._attacher:
            jobs["attacher"] = partial(self._attacher.serve, self._reconfigure, self._stop.set)
            jobs["container"] = self._stop_with_container
        return jobs

    def _watch_lookups(self, access: Access) -> FailedLookups | None:
        if not (dns_socket := access.dns_socket):
            return None

        def events() -> Iterator[DnsEvent]:
            yield from read_events(dns_socket)
            # To a request, a Service with no endpoint is like a name that does not resolve.
            for sock in access.icmp_sockets:
                is_service = self._monitor.roster.is_service_address
                for address in filter(is_service, refused_addresses(sock)):
                    yield DnsEvent(address, "failed")

        lookups = FailedLookups(events, time.monotonic)
        for sock in (dns_socket, *access.icmp_sockets):
            asyncio.get_running_loop().add_reader(sock, lookups.catch_up)
        return lookups

    def _names(self) -> tuple[str, str]:
        return self._settings.service, self._monitor.roster.name_of(self._heartbeat.instance)

    @property
    def _own_policy(self) -> Policy:
        return self._policies[self._settings.service]

    def _apply(self, config: Path | None) -> None:
        settings = self._settings
        names = [settings.service, *(port.callee or "" for port in settings.ports)]
        only = None if settings.transparent else names
        self._policies.configure(read_config(config), only, time.monotonic)

    def _reconfigure(self, config: str | None) -> None:
        problem = None
        try:
            self._apply(Path(config) if config else None)
        except UserError as error:
            problem = f"{error} It goes on with the configuration from before."
        self._status = replace(self._status, config=config, problem=problem)
        self._report()
        self._report_now()

    def _report(self) -> None:
        if self._attacher and (found := self._interceptor):
            status = replace(self._status, addresses=found.addresses, endpoints=found.endpoints)
            self._attacher.report(status)

    def _report_now(self) -> None:
        """Waking up is most of an idle sidecar's cost, so a second's reports go out together."""
        self._heartbeats.send_now()
        self._records.send_now()

    async def _before_records(self) -> None:
        """What a call has changed must be known by the time that the call is counted."""
        await self._hits.report()
        if self._heartbeat.checks != self._policies.checks_matched:
            self._heartbeats.send_now()

    def _take_roster(self, roster: Roster) -> None:
        self._monitor.roster = roster
        if self._interceptor:
            self._interceptor.redirects.follow(roster.directory)

    def _take_from_log(self, message: Report | Excerpt) -> None:
        if self._own_policy.reads_logs:
            self._reports.take(message)

    async def _listen(self, port: Port) -> None:
        inbound, service = port.callee is None, port.callee or self._settings.service

        def route_of(sock: socket.socket) -> Route:
            listener = None if inbound else Address(*sock.getsockname()[:2])
            return Route(inbound, service, port.upstream, listener=listener)

        try:
            await self._engine.listen_at(port.listen, route_of, outbound=not inbound)
        except OSError as error:
            raise cannot_listen(port.listen, error) from None

    async def _sweep(self) -> None:
        """One timer for all deadlines is far cheaper than one for each call."""
        while True:
            await asyncio.sleep(max(_DEADLINE_SWEEP_S, self._monitor.until_next_deadline_s()))
            self._engine.enforce_deadlines(self._monitor)

    async def _watch_connections(self) -> None:
        while True:
            await self._sampler.next_second()
            self._heartbeat.stalls = self._engine.stalls(self._monitor)
            self._heartbeat.refused_connections = self._engine.admission.refused

    async def _watch_works(self) -> None:
        while True:
            await self._sampler.next_second()
            self._monitor.end_quiet_works()

    async def _stop_with_container(self) -> None:
        assert self._attacher
        await self._attacher.container_exit()
        self._stop.set()

    async def _leave(self) -> None:
        self._status = replace(self._status, leaving=True)
        self._report()
        if self._interceptor:
            self._interceptor.stop_following()
        if self._attacher and self._attacher.has_container_exited():
            # The roster stays, so that the callees still pair the container's last calls.
            last_bytes = deliver_last_bytes(self._engine, self._monitor)
            await asyncio.gather(last_bytes, self._heartbeats.sign_off())
            return
        self._monitor.roster = Roster()
        self._monitor.faults.active.clear()
        await self._heartbeats.sign_off()
        await self._jvms.confirm_rules()
        release = self._interceptor.redirects.release if self._interceptor else None
        async with handover.leaving() if release else nullcontext():
            await drain_connections(self._engine, self._monitor, release)


def _first_heartbeat(settings: Settings) -> Heartbeat:
    inbound = [port for port in settings.ports if port.callee is None]
    place = f"{socket.gethostname()}/{settings.ports[0].listen if settings.ports else 'all'}"
    return Heartbeat(
        instance=settings.container or f"{settings.service}@{place}",
        service=settings.service,
        listens=[str(port.listen) for port in inbound],
        upstreams=[str(port.upstream) for port in inbound],
        callees=sorted({port.callee for port in settings.ports if port.callee}),
        transparent=settings.transparent,
        host=socket.gethostname(),
        container=settings.container,
    )


def _engine(settings: Settings, monitor: Monitor) -> Engine:
    engine = Engine(Master(None), LayerSelector(monitor))
    engine.master.addons.add(engine.selector)
    if settings.addons:
        from meshsleuth.sidecar.proxy.addons import StockLayer

        engine.stock_layer = StockLayer(engine.master, settings.addons)
        monitor.addons_may_answer = True
    return engine
