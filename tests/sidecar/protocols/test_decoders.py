"""The layer that drives decoders, with a small protocol that exists only here."""

import socket
from collections import deque
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.contracts.protocols.base import Decoder, Rejection, UndecodableError
from meshsleuth.contracts.protocols.parts import Exchange, Part
from meshsleuth.contracts.protocols.registry import DECODERS
from meshsleuth.sidecar.protocols.decoded.layer import MAX_OPEN_CALLS, DecoderLayer
from tests.sidecar.engines import RunningEngine
from tests.sidecar.layers import converse
from tests.support.harness import eventually
from tests.support.servers import RawServer, connect, read_all


class Lines(Decoder):
    """`#VERB argument` is answered by `+LENGTH` and so many bytes, or by `-CODE message`."""

    name = "lines"
    plural = "lines"
    operation_hint = "a verb ('GET')"
    errors = ("unavailable",)

    def __init__(self, port):
        super().__init__(port)
        self.queue = deque()

    @staticmethod
    def parse_operation(text):
        return text.upper() if text.upper() in ("GET", "SET", "LIST", "QUIT") else None

    @staticmethod
    def recognizes(from_client, from_server):
        return None if from_client in (b"", b"#") else from_client.startswith(b"#")

    def read_request(self, data, start):
        if (end := data.find(b"\n", start)) < 0:
            return None
        verb = data[start:end].split(b" ")[0]
        if verb == b"#CRASH":
            raise ZeroDivisionError
        if not verb.startswith(b"#"):
            raise UndecodableError
        self.queue.append(exchange := Exchange(verb[1:].decode()))
        exchange.may_be_goodbye = verb == b"#QUIT"
        return Part(end + 1 - start, exchange)

    def read_response(self, data, start):
        if (end := data.find(b"\n", start)) < 0:
            return None
        line, length = data[start:end].decode("latin-1"), end + 1 - start
        exchange = self.queue.popleft()
        if exchange.injected_error:
            exchange.error_code, exchange.failure = "DOWN", "try again"
            return Part(length + int(line[1:]), exchange, replacement=b"-DOWN try again\n")
        if line.startswith("+"):
            return Part(length + int(line[1:]), exchange)
        if not line.startswith("-"):
            raise UndecodableError
        exchange.error_code, _, message = line[1:].partition(" ")
        exchange.failure = None if exchange.error_code == "MISS" else message
        return Part(length, exchange)

    def reject(self, exchange, request):
        self.holds_back = True
        return Rejection(b"#PING\n")


REQUESTS = b"#GET a\n#GET nothing\n#SET b 1\n#LIST\n"
RESPONSES = b"+4\n#a\n-" + b"-MISS no such key\n" + b"-FULL disk, password=hunter2\n" + b"+0\n"
CUTS = st.lists(st.integers(0, len(RESPONSES)), max_size=8)


def packets(data, cuts):
    edges = [0, *sorted(cuts), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


def through_layer(upward, downward):
    return converse(upward, downward, make_layer=lambda *parts: DecoderLayer(*parts, Lines))


def facts(calls):
    return [(call.protocol, call.operation, call.error_code, call.reason) for call in calls]


@given(CUTS, CUTS)
def test_calls_and_bytes_are_the_same_under_any_split(up, down):
    result = through_layer(packets(REQUESTS, up), packets(RESPONSES, down))

    assert (result.at_server, result.at_client) == (REQUESTS, RESPONSES)
    assert facts(result.calls) == [
        ("lines", "GET", None, None),
        ("lines", "GET", "MISS", None),
        ("lines", "SET", "FULL", "disk, password=***"),
        ("lines", "LIST", None, None),
    ]


@pytest.mark.parametrize(
    ("upward", "downward"),
    [
        pytest.param(b"#GET a\nnonsense\n#GET b\n", b"+0\n+0\n", id="from-the-client"),
        pytest.param(b"#GET a\n#GET b\n", b"nonsense\n+0\n", id="from-the-server"),
        pytest.param(b"#CRASH\n#GET b\n", b"+0\n", id="a-bug-in-the-decoder"),
        pytest.param(b"#" + b"x" * 300_000, b"+0\n", id="never-decided"),
    ],
)
@given(up=CUTS, down=CUTS)
def test_what_a_decoder_cannot_read_is_relayed_whole(upward, downward, up, down):
    result = through_layer(packets(upward, up), packets(downward, down))

    assert (result.at_server, result.at_client) == (upward, downward)
    assert all(call.protocol == "tcp" for call in result.calls)


def test_a_pipeline_past_the_limit_is_relayed_whole():
    upward = b"#GET a\n" * (MAX_OPEN_CALLS + 1)

    result = through_layer([upward, b"#GET b\n"], [b"+0\n"])

    assert result.at_server == upward + b"#GET b\n"
    assert [call.protocol for call in result.calls] == ["tcp"]


def test_a_close_fails_a_request_but_not_a_goodbye():
    calls = through_layer([b"#GET a\n#QUIT\n"], []).calls
    assert facts(calls) == [("lines", "GET", None, "closed without a reply")]


@pytest.fixture
def sidecar():
    with RunningEngine(decoders=[Lines]) as running:
        yield running


@pytest.fixture
def echo():
    """A server that answers each line with that line, and notes it."""
    lines = []

    def serve(connection):
        for line in connection.makefile("rb"):
            lines.append(line)
            connection.sendall(b"+%d\n%b" % (len(line), line))

    with RawServer(serve) as server:
        server.lines = lines
        yield server


def exchange(sidecar, server, *pieces):
    with connect(sidecar.port_to(server.port, inbound=True, peer=None)) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            client.sendall(piece)
            eventually(lambda: not any(sidecar.call(one.has_news) for one in sidecar.handlers()))
        client.shutdown(socket.SHUT_WR)
        return read_all(client)


@pytest.mark.parametrize(
    ("opening", "protocols"),
    [
        pytest.param(b"\0\0\0\x14\0\3\0\1\0\0\0\0\0\6sarama\0\0\0\0", ["kafka"], id="metadata"),
        pytest.param(b"\0\0\0\x10\0\3\0\0user\0a\0\0", ["postgres"], id="postgres-3.0"),
        pytest.param(b"\0\0\0\x10\0\3\0\2user\0a\0\0", ["postgres"], id="postgres-3.2"),
        pytest.param(b"\0\0\0\x08\x04\xd2\x16\x2f", ["postgres"], id="postgres-asks-for-tls"),
        pytest.param(
            b"\0\0\0\x2d" + bytes(12) + b"\0\0\x75\x30" + bytes(11) + b"\x10" + bytes(17),
            [],
            id="zookeeper",
        ),
        pytest.param(b"\4\0\0\0\5\0\0\0\0", [], id="cassandra"),
    ],
)
def test_no_other_decoder_claims_an_opening_or_makes_it_wait(opening, protocols):
    answers = {one.name: one.recognizes(opening, b"") for one in DECODERS}

    assert {n: a for n, a in answers.items() if a is not False} == dict.fromkeys(protocols, True)


def test_a_connection_gets_the_decoder_that_recognizes_it(sidecar, echo):
    assert exchange(sidecar, echo, b"#", b"GET a\n") == b"+7\n#GET a\n"
    assert exchange(sidecar, echo, b"hello\n") == b"+6\nhello\n"

    found = [(call.protocol, call.operation) for call in sidecar.calls]
    assert found == [("lines", "GET"), ("tcp", f"tcp {echo.port}")]


@pytest.mark.parametrize(
    "pieces", [[b"#GET a\n#SET b\n#GET c\n"], [b"#GET a\n#SE", b"T b\n#GET c\n"]]
)
def test_an_abort_answers_one_request_of_a_pipeline_in_its_place(sidecar, echo, pieces):
    sidecar.inject("abort", "SET")

    assert exchange(sidecar, echo, *pieces) == b"+7\n#GET a\n-DOWN try again\n+7\n#GET c\n"
    assert echo.lines == [b"#GET a\n", b"#PING\n", b"#GET c\n"]
    assert facts(sidecar.calls)[1] == ("lines", "SET", "DOWN", "try again")
    assert [call.faults for call in sidecar.calls] == [(), ("id",), ()]


@pytest.mark.parametrize(
    ("kind", "parameters", "received", "least_ms"),
    [
        ("delay", {"delay_ms": 300}, b"+7\n#SET b\n", 300),
        ("throttle", {"bytes_per_s": 20}, b"+7\n#SET b\n", 400),
        ("truncate", {"after_bytes": 4}, b"+7\n#", 0),
    ],
)
def test_a_fault_changes_only_the_response_of_its_operation(
    sidecar, echo, kind, parameters, received, least_ms
):
    sidecar.inject(kind, "SET", **parameters)
    expected = b"+7\n#GET a\n" + received

    with connect(sidecar.port_to(echo.port, inbound=True, peer=None)) as client:
        client.sendall(b"#GET a\n#SET b\n")
        assert client.makefile("rb").read(len(expected)) == expected

    untouched, hit = eventually(lambda: len(sidecar.calls) == 2 and sidecar.calls)
    assert (untouched.faults, hit.faults) == ((), ("id",))
    assert hit.duration_ms >= least_ms
    assert bool(hit.phase) == (kind == "truncate")


def test_a_fault_that_needs_a_body_passes_a_decoded_call_by(sidecar, echo):
    sidecar.inject("replace", "SET", field="a")

    assert exchange(sidecar, echo, b"#SET b\n") == b"+7\n#SET b\n"
    assert [call.faults for call in sidecar.calls] == [()]
