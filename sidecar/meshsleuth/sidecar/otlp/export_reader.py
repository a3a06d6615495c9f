"""Read the exceptions and metrics in the service's OTLP exports, wherever they are going.

An application may have a `POST /v1/logs` of its own, so the path alone proves nothing. A request
is linked before its body has come, so its head gives a first guess, and its body settles what
later requests to that service and path are taken for.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.metrics.names import OwnMetrics
from meshsleuth.contracts.protocols.grpc import Grpc
from meshsleuth.sidecar.calls.messages import Message, content_of, decompress, header_of
from meshsleuth.sidecar.calls.open_call import OpenCall

logger = logging.getLogger(__name__)

OTLP_INTAKE: Final = "{otlp}"
"""In a service's place: our own stand-in for a collector. No real service has such a name."""
MAX_EXPORT_BYTES: Final = 16 * 2**20
_MAX_UNDER_WAY = 8
_GRPC_PREFIX_BYTES = 5
_SIGNALS = {
    "/v1/traces": "traces",
    "/v1/logs": "logs",
    "/v1/metrics": "metrics",
    "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export": "metrics",
    "/opentelemetry.proto.collector.trace.v1.TraceService/Export": "traces",
    "/opentelemetry.proto.collector.logs.v1.LogsService/Export": "logs",
}
_OTLP_HTTP_PORT = 4318
_EXPORTER_AGENT = re.compile(rb"otlp|\botel|opentelemetry", re.IGNORECASE)
_JSON_EXPORT = re.compile(rb'"resource_?(?:spans|logs|metrics)"\s*:', re.IGNORECASE)
_PROTOBUF_EXPORT = b"\n"
"""An export has one field, a list of messages with the number 1, whose tag is this byte."""

type _Endpoint = tuple[str, str, bool]
"""A service, a path, and whether the body is JSON."""


class ExportReader:
    def __init__(
        self, take: Callable[[Report], None], take_metrics: Callable[[OwnMetrics, str], None]
    ) -> None:
        self._take = take
        self._take_metrics = take_metrics
        self._under_way: set[asyncio.Task[None]] = set()
        self._takes_otlp: dict[_Endpoint, bool] = {}

    def recognise(self, call: OpenCall, fields: Mapping[bytes, bytes]) -> bool:
        """Say whether it is an export, and have its layer keep any request that may be one."""
        if call.method != "POST" or call.target not in _SIGNALS:
            return False
        route, kind = call.route, fields.get(b"content-type", b"").lower()
        is_json = b"json" in kind
        if call.protocol is Grpc or route.service == OTLP_INTAKE:
            is_export = True
        elif is_json or b"protobuf" in kind:
            is_export = self._takes_otlp.get(
                (route.service, call.target, is_json),
                not is_json
                or route.upstream.port == _OTLP_HTTP_PORT
                or bool(_EXPORTER_AGENT.search(fields.get(b"user-agent", b""))),
            )
        else:
            return False
        call.request = Message(True, MAX_EXPORT_BYTES)
        return is_export

    def read(self, call: OpenCall) -> None:
        """Look into a request that was kept, if it may be an export."""
        may_be_one = call.method == "POST" and call.target in _SIGNALS and not call.route.inbound
        if may_be_one and call.request and len(self._under_way) < _MAX_UNDER_WAY:
            task = asyncio.create_task(self._read(call, call.request))
            self._under_way.add(task)
            task.add_done_callback(self._under_way.discard)

    async def _read(self, call: OpenCall, request: Message) -> None:
        is_grpc, kind = call.protocol is Grpc, header_of(request, b"content-type")
        is_json = "json" in kind
        body = await asyncio.to_thread(_grpc_message if is_grpc else content_of, request)
        # An exporter with nothing to say sends no bytes, or an empty object.
        if not body or body == b"{}" or not (is_grpc or is_json or "protobuf" in kind):
            return
        is_otlp = bool(_JSON_EXPORT.search(body)) if is_json else body.startswith(_PROTOBUF_EXPORT)
        self._takes_otlp[call.route.service, call.target, is_json] = is_otlp
        if not is_otlp:
            return
        try:
            findings = await asyncio.to_thread(_findings_in, body, _SIGNALS[call.target], is_json)
        except UserError as error:
            logger.warning("Skipped an export of the service's. %s", error)
            return
        for finding in findings:
            if isinstance(finding, Report):
                self._take(finding)
            else:
                self._take_metrics(*finding)


def _findings_in(
    body: bytes, signal: str, is_json: bool
) -> Sequence[Report | tuple[OwnMetrics, str]]:
    if not (signal == "metrics" or b"exception" in body):
        return []
    # Imported here, because protobuf costs a sidecar several megabytes.
    from meshsleuth.contracts.spans import otlp

    if signal == "metrics":
        return [(one.metrics, one.source) for one in otlp.metrics_in(body, is_json)]
    if signal == "logs":
        return list(otlp.exceptions_in_logs(body, is_json))
    return list(otlp.exceptions_in_traces(otlp.read_traces(body, is_json)))


def _grpc_message(request: Message) -> bytes | None:
    body = bytes(request.body or b"")
    encoding = header_of(request, b"grpc-encoding") if body.startswith(b"\x01") else ""
    return decompress(body[_GRPC_PREFIX_BYTES:], encoding, request.limit)
