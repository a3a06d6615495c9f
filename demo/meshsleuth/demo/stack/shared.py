"""What the services share: calling each other, and reporting an exception over OTLP."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, web
from aiohttp.typedefs import Handler

DEFAULT_PORT = 8000

_SESSION = web.AppKey("session", ClientSession)
_NAME = web.AppKey("name", str)
_request: ContextVar[web.Request] = ContextVar("request")


def make_app(name: str, routes: web.RouteTableDef) -> web.Application:
    async def session(app: web.Application) -> AsyncIterator[None]:
        async with ClientSession(timeout=ClientTimeout(total=10)) as app[_SESSION]:
            yield

    @web.middleware
    async def remember(request: web.Request, handler: Handler) -> web.StreamResponse:
        _request.set(request)
        return await handler(request)

    app = web.Application(middlewares=[remember])
    app[_NAME] = name
    app.cleanup_ctx.append(session)
    app.add_routes(routes)
    return app


async def call(service: str, path: str, body: object = None) -> Any:
    """GET, or POST a body. A refusal goes back to our own caller, and any failure as a 502."""
    request = _request.get()
    base = os.environ.get(f"DEMO_{service.upper()}_URL", f"http://{service}:{DEFAULT_PORT}")
    headers = {name: request.headers[name] for name in ["traceparent"] if name in request.headers}
    method = "GET" if body is None else "POST"
    try:
        async with request.app[_SESSION].request(
            method, base + path, json=body, headers=headers
        ) as response:
            if response.status >= 500:
                raise web.HTTPBadGateway(text=f"{service} failed")
            if response.status >= 400:
                raise refusal(await response.text())
            return await response.json()
    except (ClientError, TimeoutError):
        raise web.HTTPBadGateway(text=f"{service} is out of reach") from None


def refusal(reason: str) -> web.HTTPException:
    return web.HTTPUnprocessableEntity(text=reason)


async def report(error: Exception) -> None:
    """Do what an OpenTelemetry SDK does on `record_exception`."""
    request = _request.get()
    endpoint = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:4318")
    if "traceparent" not in request.headers:
        return
    _, trace, parent, *_ = request.headers["traceparent"].split("-")
    details = {"exception.type": type(error).__name__, "exception.message": str(error)}
    span = {
        "traceId": trace,
        "spanId": secrets.token_hex(8),
        "parentSpanId": parent,
        "name": f"{request.method} {request.path}",
        "events": [{"name": "exception", "attributes": _attributes(details)}],
    }
    resource = {"attributes": _attributes({"service.name": request.app[_NAME]})}
    export = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}
    with suppress(ClientError, TimeoutError):
        async with request.app[_SESSION].post(f"{endpoint}/v1/traces", json=export):
            pass


def _attributes(values: dict[str, str]) -> list[dict[str, object]]:
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
