"""A service that is instrumented with the real OpenTelemetry SDK, and has no sidecar."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract, inject
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import SpanKind

from tests.support.harness import TOKEN, fetch

AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}


def tracer_of(name, exporter):
    provider = TracerProvider(resource=Resource({"service.name": name}), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("test")


@contextmanager
def traced_service(name, diagnoser_url):
    """Yield a server. It calls each of `server.callees`, and answers with the worst status."""
    tracer = tracer_of(name, OTLPSpanExporter(f"{diagnoser_url}/v1/traces", headers=AUTHORIZED))

    def call(peer, port, plan):
        about = {"server.address": peer, "http.request.method": "GET", "url.path": "/"}
        with tracer.start_as_current_span("GET", kind=SpanKind.CLIENT, attributes=about) as span:
            inject(headers := {"X-Plan": json.dumps(plan)})
            status = fetch(port, headers=headers).status
            span.set_attribute("http.response.status_code", status)
        return status

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            context = extract({name.lower(): value for name, value in self.headers.items()})
            about = {"http.request.method": "GET", "http.route": "/"}
            with tracer.start_as_current_span("GET /", context, SpanKind.SERVER, about) as span:
                status = max([server.status, *(call(*callee) for callee in server.callees)])
                span.set_attribute("http.response.status_code", status)
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.callees, server.status, server.port = [], 200, server.server_port
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
