"""Each parser that we wrote, as a function of bytes that raises only for a bug. Each has seeds."""

import json
import struct
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import h11

from meshsleuth.cli.csv_input import read_columns
from meshsleuth.common.durations import parse_duration
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.faults.replace import field_steps
from meshsleuth.contracts.logs.reader import LogReader
from meshsleuth.contracts.naming import OperationNamer
from meshsleuth.contracts.naming.spelling import operation_name
from meshsleuth.contracts.records import CALLER_VIEW, PAIRED, Amendment, Call, Span, Spans
from meshsleuth.contracts.spans import otlp
from meshsleuth.diagnoser.counts.tallies import tally_of
from meshsleuth.diagnoser.export.transaction_spans import spans_of
from meshsleuth.diagnoser.trace_files.diagnosis import read_traces
from meshsleuth.diagnoser.transactions.assembly import assemble
from meshsleuth.platforms.java.dockerfile import rewrite
from meshsleuth.sidecar.java.counters import figures_in
from meshsleuth.sidecar.linking import trace_headers
from meshsleuth.sidecar.protocols.http2.frames import PREFACE, literal, make_frame
from meshsleuth.sidecar.protocols.http2.layer import Http2Layer
from tests.fuzzing import broker_targets, database_targets
from tests.sidecar.layers import converse

TARGETS = database_targets.TARGETS | broker_targets.TARGETS
PACKET, TURN = b"|", b"||"
"""In an input, what ends a packet, and what ends the client's packets."""
_folder = cache(tempfile.TemporaryDirectory)
"""Made late, since each fuzzer's process removes it when it ends."""


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def as_file(data):
    (file := Path(_folder().name, "input")).write_bytes(data)
    return file


def packets(data):
    upward, _, downward = data.partition(TURN)
    return upward.split(PACKET), downward.split(PACKET)


def outline(result):
    return [
        (c.operation, c.status, c.phase, c.request_bytes, c.response_bytes) for c in result.calls
    ]


OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nab\r\n0\r\nX: y\r\n\r\n"
REQUESTS = (
    b"GET /a/1?b HTTP/1.1\r\nHost: h\r\n\r\n|HEAD /b HTTP/1.1\r\nHost: h\r\n\r\n",
    b"POST /a HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\n\r\nabc|GET /b HTTP/1.0\r\n\r\n",
    b"POST /a HTTP/1.1\r\nHost: h\r\n" + CHUNKED + b"GET /b HTTP/1.0\r\nConnection: close\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
)
RESPONSES = (
    OK + PACKET + OK,
    b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 500 X\r\n" + CHUNKED,
    b"HTTP/1.1 101 h2c\r\n\r\n",
)


@target(*(request + TURN + response for request in REQUESTS for response in RESPONSES))
def http1(data):
    """No byte changes, and the short cut for whole messages reads as the long way does."""
    upward, downward = packets(data)
    quick, slow = (converse(upward, downward, short_cuts=cut) for cut in (True, False))
    if b"x-meshsleuth" not in data.lower():
        assert (quick.at_server, quick.at_client) == (b"".join(upward), b"".join(downward))
    assert outline(quick) == outline(slow)


@target(*REQUESTS)
def http1_lengths(data):
    """Each request that we read has the length that a server with another parser gives it."""
    upward = data.split(PACKET)
    calls = converse(upward, [b"HTTP/1.1 204 X\r\n\r\n"] * 20).calls
    rest = b"".join(upward)
    for call in calls[:20]:
        server, length = h11.Connection(h11.SERVER), 0
        server.receive_data(rest.lstrip(b"\r\n") or b"G")
        try:
            while (event := server.next_event()) not in (h11.NEED_DATA, h11.EndOfMessage()):
                if isinstance(event, h11.EndOfMessage):
                    break
                length += len(event.data) if isinstance(event, h11.Data) else 0
        except h11.RemoteProtocolError:
            return  # The server refuses it and closes, so nothing can be read in two ways.
        if event is h11.NEED_DATA:
            assert call is calls[-1]
            return
        assert call.request_bytes in (None, length)
        rest = server.trailing_data[0]


def _headers(flags, *pairs):
    return make_frame(1, flags, 1, b"".join(literal(*pair) for pair in pairs))


_GRPC = (b"content-type", b"application/grpc")


@target(
    make_frame(4, 0, 0, b"")
    + _headers(4, (b":method", b"POST"), (b":path", b"/a.B/C"), _GRPC)
    + make_frame(0, 1, 1, bytes(5))
    + TURN
    + _headers(4, (b":status", b"200"), _GRPC)
    + make_frame(0, 8, 1, bytes(6))
    + _headers(5, (b"grpc-status", b"14"))
    + make_frame(3, 0, 1, bytes(4))
    + make_frame(7, 0, 0, bytes(8))
)
def http2(data):
    upward, downward = packets(PREFACE + data)
    result = converse(upward, downward, make_layer=partial(Http2Layer, greeted=False))
    if b"x-meshsleuth" not in data:
        # An unfinished frame is of no use to its receiver, and may stay behind at a close.
        assert b"".join(upward).startswith(result.at_server)
        assert b"".join(downward).startswith(result.at_client)


@target(b"00-" + b"a" * 32 + b"-" + b"b" * 16 + b"-01", b"GET /a/1;b?c", b"$.a[*].b", b"1m30s")
def words(data):
    text = data.decode("latin-1")
    if trace := trace_headers.traceparent_id(data):
        assert trace_headers.traceparent_parts(data)[0] == trace
    assert {
        len(one) for one in trace_headers.other_ids(dict.fromkeys(trace_headers.ID_HEADERS, data))
    } <= {32}
    trace_headers.read_mesh_header(data)
    assert "?" not in OperationNamer().name("GET", text)
    for parse in (operation_name, field_steps, parse_duration):
        with suppress(ValueError):
            parse(text)


@target(
    b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n',
    b"java.io.IOException: x\n\tat a.B.c(B.java:1)\nCaused by: b\n",
    b"panic: x\n\ngoroutine 1 [running]:\nmain.f()\n\t/a.go:1 +0x1\n",
    b'{"level": "error", "trace_id": "1", "err": {"stack": "Error: x\\n    at f (a.js:1:2)"}}\n',
)
def logs(data):
    reader, lines = LogReader(), data.decode(errors="replace").split("\n")
    for entry in [*(entry for line in lines for entry in reader.feed(line, 0.0)), *reader.flush()]:
        if entry.error:
            entry.error.message.encode()


_OTLP_SPAN = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "GET /", "kind": 2}
_OTLP_SPAN |= {"startTimeUnixNano": "1", "endTimeUnixNano": "2", "events": [{"name": "exception"}]}
_OTLP = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [_OTLP_SPAN]}]}]}).encode()


@target(
    _OTLP,
    b'[{"traceId": "a", "id": "b", "parentId": "c", "timestamp": 1, "duration": 2,'
    b' "kind": "CLIENT",'
    b' "localEndpoint": {"serviceName": "s"}, "tags": {"http.status_code": "500"}}]',
    b'{"data": [{"traceID": "a", "spans": [{"traceID": "a", "spanID": "b", "startTime": 1,'
    b' "duration": 1, "processID": "p", "tags": []}], "processes": {"p": {"serviceName": "s"}}}]}',
)
def trace_files(data):
    with suppress(UserError):
        tally_of(read_traces(as_file(data)).transactions)


@target(
    _OTLP,
    b'{"resourceMetrics": [{"scopeMetrics": [{"metrics": '
    b'[{"name": "a", "sum": {"dataPoints": [{"asInt": 1}]}}]}]}]}',
    b"\n\x02\x12\x00",
)
def otlp_exports(data):
    is_json = data.startswith(b"{")
    for read in (otlp.exceptions_in_logs, otlp.metrics_in, otlp.read_traces):
        with suppress(UserError):
            list(read(data, is_json))
    with suppress(UserError):
        list(otlp.exceptions_in_traces(otlp.read_traces(data, is_json)))


@target(bytes([0, 1, 0, 0, 1, 0, 4, 2, 1, 1, 2, 1, 1, 3, 2, 2, 0, 3]))
def span_joins(data):
    """Any tangle of spans and calls becomes a transaction that can be counted and exported."""
    records, trace = [], "a" * 32
    for at in range(0, min(len(data), 120) - 5, 6):
        kind, own, parent, service, variant, span = data[at : at + 6]
        own, parent, span = (
            f"{n % 8:016x}" if n % 8 else None for n in (own % 7 + 1, parent, span)
        )
        name, failed = f"s{service % 4}", variant & 8
        if kind % 3 == 0:
            flags = variant & (CALLER_VIEW | PAIRED)
            identity = (trace, own, own, parent, "header", flags, name, "GET /", None, 1.0, 1.0)
            records.append(Call(*identity, phase="exception" if failed else None, span=span))
        elif kind % 3 == 1:
            kinds = (
                "server",
                "client",
                "consumer",
                "producer",
                "internal",
                None,
                "server",
                "client",
            )
            details = {"error": "x" if failed else None, "peer": span and "peer"}
            records.append(
                Spans(
                    trace,
                    1.0,
                    [Span(own, parent, name, "GET /", kinds[variant % 8], 1, service, **details)],
                )
            )
        else:
            records.append(Amendment(trace, "exception", "x", name if failed else None))
    if any(isinstance(record, Spans) for record in records):
        tally_of([transaction := assemble(Spans.root, records)])
        list(spans_of(transaction, lambda _: None))


@target(
    b"# escape=`\nARG A=b:1\nFROM --platform=x ${A:-c} AS d\nRUN <<E\nFROM x\nE\nFROM d `\n AS e\n"
)
def dockerfiles(data):
    with suppress(UserError):
        rewrite("Dockerfile", data, {})


@target(b'Title\n\ntime;value\n2030-01-01;1,5\n2030-01-02;"2"\n', b"a,b\n1,2\n3,4\n")
def spreadsheets(data):
    with suppress(UserError):
        read_columns(as_file(data), None, [], None)


@target(
    b"\xca\xfe\xc0\xc0\x01"
    + bytes(19)
    + struct.pack("<IIIIIc3xI", 32, 1, 60, 20, 0, b"J", 44)
    + b"sun.os.hrt.frequency"
    + bytes(12)
)
def jvm_counters(data):
    figures_in(data)
