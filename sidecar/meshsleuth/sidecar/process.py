"""Wire up one sidecar, and run it until it is told to stop."""

import asyncio
import gc
import logging
import resource
import signal
import socket
import time
from contextlib import suppress
from functools import partial

import uvloop
from mitmproxy.master import Master

from meshsleuth.contracts.addresses import cannot_listen
from meshsleuth.contracts.heartbeats import Heartbeat
from meshsleuth.sidecar.calls import Leg
from meshsleuth.sidecar.faults import Faults
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.outbox import Outbox
from meshsleuth.sidecar.policies import Policy, policies_from
from meshsleuth.sidecar.proxy.choice import LayerChooser
from meshsleuth.sidecar.proxy.handler import Engine
from meshsleuth.sidecar.settings import Port, Settings
from meshsleuth.sidecar.trace_ids import new_call_id
from meshsleuth.sidecar.uplink import Uplink

logger = logging.getLogger(__name__)

DRAIN_S = 2.0
_DEADLINE_SWEEP_S = 0.1
_BACKLOG = 4096


def run(settings: Settings) -> None:
    # Each connection takes two descriptors, and the application's own limit may be high.
    with suppress(ValueError, OSError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if hard > 0 else 10240, hard))
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    outbox = Outbox(boot=new_call_id())
    uplink = Uplink(settings.redis_url, _first_heartbeat(settings), outbox)
    faults = Faults(uplink.claim)
    monitor = Monitor(settings.service, _policies(settings), outbox, faults, time.monotonic)
    engine = _engine(settings, monitor)
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    listeners = [await _listen(engine, settings.service, port) for port in settings.ports]
    # `Master.run` would only add an eager task factory, which uvloop does not support.
    await engine.master.running()
    # What start-up made lives for ever, so collections need not walk it.
    gc.freeze()
    logger.info("The sidecar of %s is running.", settings.service)
    async with asyncio.TaskGroup() as group:
        chores = [group.create_task(uplink.run(monitor)), group.create_task(_sweep(monitor))]
        await stop.wait()
        for listener in listeners:
            listener.close()
        await _drain(monitor)
        for chore in chores:
            chore.cancel()
    for connection in list(engine.connections):
        connection.close(reset=False)
    await uplink.leave(monitor)
    await engine.master.done()


def _first_heartbeat(settings: Settings) -> Heartbeat:
    inbound = [port for port in settings.ports if port.callee is None]
    return Heartbeat(
        instance=f"{settings.service}@{socket.gethostname()}/{settings.ports[0].listen}",
        service=settings.service,
        listens=[str(port.listen) for port in inbound],
        upstreams=[str(port.upstream) for port in inbound],
        callees=sorted({port.callee for port in settings.ports if port.callee}),
    )


def _policies(settings: Settings) -> dict[str, Policy]:
    if settings.config is None:
        return {}
    from meshsleuth.contracts.config import load_config

    relevant = {settings.service, *(port.callee for port in settings.ports)}
    return policies_from(load_config(settings.config), relevant.__contains__, time.monotonic)


def _engine(settings: Settings, monitor: Monitor) -> Engine:
    engine = Engine(Master(None), LayerChooser(monitor))
    engine.master.addons.add(engine.chooser)
    if settings.addons:
        from meshsleuth.sidecar.proxy.addons import StockLayer

        engine.stock_layer = StockLayer(engine.master, settings.addons)
        monitor.addons_may_answer = True
    return engine


async def _listen(engine: Engine, service: str, port: Port) -> asyncio.Server:
    leg = Leg(port.callee is None, port.callee or service, port.upstream)
    try:
        return await asyncio.get_running_loop().create_server(
            partial(engine.accept, lambda _: leg), *port.listen, backlog=_BACKLOG
        )
    except OSError as error:
        raise cannot_listen(port.listen, error) from None


async def _sweep(monitor: Monitor) -> None:
    """One timer for all deadlines is far cheaper than one for each call."""
    while True:
        await asyncio.sleep(_DEADLINE_SWEEP_S)
        monitor.enforce_deadlines()


async def _drain(monitor: Monitor) -> None:
    give_up = monitor.clock() + DRAIN_S
    while (monitor.open or monitor.judging) and monitor.clock() < give_up:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
