"""OTLP over HTTP, and the page that Prometheus scrapes."""

import json

from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.diagnoser.export.gauges import Gauges
from meshsleuth.diagnoser.export.prometheus import CONTENT_TYPE, exposition
from meshsleuth.diagnoser.otlp_intake.converter import Intake, Signal

INTAKE = web.AppKey("intake", Intake)
GAUGES = web.AppKey("gauges", Gauges)
_PROTOBUF, _JSON = _TYPES = ("application/x-protobuf", "application/json")


async def post_traces(request: web.Request) -> web.Response:
    """Take an OTLP trace export. Its spans and exceptions join the transactions."""
    return await _take(request, "traces")


async def post_metrics(request: web.Request) -> web.Response:
    """Take an OTLP metrics export. They become their service's series."""
    return await _take(request, "metrics")


async def post_logs(request: web.Request) -> web.Response:
    """Take an OTLP logs export. Each logged exception fails its service's call."""
    return await _take(request, "logs")


async def _take(request: web.Request, signal: Signal) -> web.Response:
    if request.content_type not in _TYPES:
        raise ProblemError(415, f"Content-Type: OTLP is {_PROTOBUF} or {_JSON}.")
    is_json = request.content_type == _JSON
    reply = await request.app[INTAKE].take(signal, await request.read(), is_json)
    return web.Response(body=_encoded(reply, is_json), content_type=request.content_type)


def _encoded(message: Message, is_json: bool) -> bytes:
    if is_json:
        return json_format.MessageToJson(message, indent=None).encode()
    return message.SerializeToString()


@web.middleware
async def as_statuses(request: web.Request, handler: Handler) -> web.StreamResponse:
    """OTLP wants an error as a `Status`, in the encoding of the request."""
    response = await handler(request)
    is_otlp = request.method == "POST" and request.path in _PATHS and request.content_type in _TYPES
    if is_otlp and response.status >= 400 and isinstance(response, web.Response):
        status = Status(message=json.loads(response.text or "")["detail"])
        response.body = _encoded(status, request.content_type == _JSON)
        response.content_type = request.content_type
    return response


async def get_prometheus_metrics(request: web.Request) -> web.Response:
    """Give the last minute's traffic and ranking, and our own health, for Prometheus."""
    body = exposition(await request.app[GAUGES].read())
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})


_PATHS = {"/v1/traces": post_traces, "/v1/metrics": post_metrics, "/v1/logs": post_logs}
ROUTES = [
    *(
        Route(
            "POST", path, handler, other_requests=_TYPES, other_replies=_TYPES, other_errors=_TYPES
        )
        for path, handler in _PATHS.items()
    ),
    Route("GET", "/metrics", get_prometheus_metrics, other_replies=["text/plain"]),
]
