"""Send transactions and figures to an OTLP collector.

The SDK's threads do the sending, from bounded queues. So a dead collector costs only spans.
"""

import asyncio
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, Final

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import Decision

from meshsleuth.common.version import VERSION
from meshsleuth.contracts.records import Call
from meshsleuth.contracts.spans.otlp import OUR_MARK
from meshsleuth.diagnoser.export.destinations import Protocol
from meshsleuth.diagnoser.export.gauges import GAUGES, Gauge, Gauges
from meshsleuth.diagnoser.export.transaction_spans import spans_of
from meshsleuth.diagnoser.ingest.changes import Counted
from meshsleuth.diagnoser.transactions.assembly import assemble, decode_transaction

HOLD_S: Final = 6.0
"""A span cannot be taken back, so a transaction waits for late verdicts and exceptions."""
MAX_HELD_BYTES: Final = 16 * 2**20
_MAX_REMEMBERED = 50_000
_QUEUED_SPANS = "16384"
_SHUTDOWN_S = 2.0
_TICK_S = 0.2


class SpanExport:
    def __init__(self, protocol: Protocol) -> None:
        os.environ.setdefault("OTEL_BSP_MAX_QUEUE_SIZE", _QUEUED_SPANS)
        self._processor = BatchSpanProcessor(_exporters(protocol, "trace").OTLPSpanExporter())
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._held: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._held_bytes = 0
        self._sent_roots: OrderedDict[str, None] = OrderedDict()

    def offer(self, counted: list[Counted]) -> None:
        for item in counted:
            key, blob, transaction = item.key, item.blob, item.transaction
            due_s, old = self._held.get(key, (time.monotonic() + HOLD_S, b""))
            wanted = transaction and transaction.outcome != "background" and self._samples(key)
            if old or (wanted and self._held_bytes < MAX_HELD_BYTES):
                self._held[key] = due_s, blob
                self._held_bytes += len(blob) - len(old)

    def _samples(self, key: str) -> bool:
        trace = int(key.partition(":")[0], 16)
        return self._sampler.should_sample(None, trace, "").decision is Decision.RECORD_AND_SAMPLE

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_TICK_S)
                while self._held and next(iter(self._held.values()))[0] < time.monotonic():
                    self._send_oldest()
                    await asyncio.sleep(0)
        finally:
            give_up = time.monotonic() + _SHUTDOWN_S
            while self._held and time.monotonic() < give_up:
                self._send_oldest()
            _finish(self._processor.shutdown)

    def _send_oldest(self) -> None:
        _, (_, blob) = self._held.popitem(last=False)
        self._held_bytes -= len(blob)
        if not blob:
            return
        stored = decode_transaction(blob)
        roots = {record.root for record in stored.records if isinstance(record, Call)}
        if roots and self._sent_roots.keys().isdisjoint(roots):
            for span in spans_of(assemble(stored.root, stored.records), _resource_of):
                self._processor.on_end(span)
            self._sent_roots |= dict.fromkeys(roots)
            while len(self._sent_roots) > _MAX_REMEMBERED:
                self._sent_roots.popitem(last=False)


async def export_gauges(protocol: Protocol, gauges: Gauges, leads: Callable[[], bool]) -> None:
    """Of several diagnosers only one exports, since all have the same figures."""
    loop = asyncio.get_running_loop()
    stopping = threading.Event()

    def observe(gauge: Gauge, options: CallbackOptions) -> Iterable[Observation]:
        if stopping.is_set() or not leads():
            return []
        answer = asyncio.run_coroutine_threadsafe(gauges.read(), loop)
        return [
            Observation(float(value), dict(zip(gauge.labels, labels, strict=True)))
            for own, labels, value in answer.result(options.timeout_millis / 1000)
            if own is gauge
        ]

    reader = PeriodicExportingMetricReader(_exporters(protocol, "metric").OTLPMetricExporter())
    resource = _resource_of(os.environ.get("OTEL_SERVICE_NAME") or "meshsleuth")
    provider = MeterProvider([reader], resource, shutdown_on_exit=False)
    meter = provider.get_meter("meshsleuth", VERSION)
    for gauge in GAUGES:
        name, callbacks = f"meshsleuth.{gauge.name}", [partial(observe, gauge)]
        meter.create_observable_gauge(name, callbacks, gauge.unit, gauge.description)
    try:
        await loop.create_future()
    finally:
        stopping.set()


def _exporters(protocol: Protocol, signal: str) -> Any:
    transport = protocol.partition("/")[0]
    return import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{signal}_exporter")


@lru_cache(maxsize=4096)
def _resource_of(service: str) -> Resource:
    return Resource.create(dict([OUR_MARK, ("service.name", service)]))


def _finish(shutdown: Callable[[], object]) -> None:
    """The SDK would retry a dead collector for half a minute."""
    thread = threading.Thread(target=shutdown, daemon=True)
    thread.start()
    thread.join(_SHUTDOWN_S)
