"""An OTLP collector for both transports, which keeps what it gets."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.harness import free_port


def attributes_of(owner):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in owner.attributes}


class Collector(grpc.GenericRpcHandler):
    def __init__(self):
        self.trace_exports, self.metrics = [], {}
        self.ports = {"grpc": free_port(), "http/protobuf": free_port()}
        take = self.take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                take(self.path, self.rfile.read(int(self.headers["Content-Length"])))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", self.ports["http/protobuf"]), Handler)
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        self._grpc = grpc.server(ThreadPoolExecutor(2), [self])
        self._grpc.add_insecure_port(f"127.0.0.1:{self.ports['grpc']}")
        self._grpc.start()

    def service(self, call):
        return grpc.unary_unary_rpc_method_handler(lambda body, _: self.take(call.method, body))

    def take(self, path, body):
        if "trace" in path:
            self.trace_exports.append(body)
        else:
            for block in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                self.metrics |= {m.name: m for scope in block.scope_metrics for m in scope.metrics}
        return b""

    def spans(self):
        """Return each span with its service."""
        return [
            (attributes_of(block.resource)["service.name"], span)
            for body in self.trace_exports
            for block in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in block.scope_spans
            for span in scope.spans
        ]

    def as_zipkin(self):
        """conda-forge's Jaeger is older than Jaeger's OTLP receiver, so it gets them this way."""
        return [
            {
                "traceId": span.trace_id.hex(),
                "id": span.span_id.hex(),
                **({"parentId": span.parent_span_id.hex()} if span.parent_span_id else {}),
                "name": span.name,
                "kind": span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                "timestamp": span.start_time_unix_nano // 1000,
                "duration": (span.end_time_unix_nano - span.start_time_unix_nano) // 1000,
                "localEndpoint": {"serviceName": service},
                "tags": {key: str(value) for key, value in attributes_of(span).items()},
            }
            for service, span in self.spans()
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(0)
