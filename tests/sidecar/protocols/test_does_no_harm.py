"""Both ends see the bytes, the closes and the resets that they would have seen."""

import json
import queue
import socket
import subprocess
import threading
from types import SimpleNamespace

import pytest

from tests.support.harness import (
    Mesh,
    eventually,
    fetch,
    free_port,
    listens,
    new_trace,
    require,
    start_nginx,
)
from tests.support.servers import App, RawServer, connect, read_all, read_until, reset

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("harm")) as mesh, RawServer() as raw, App() as app:
        nginx = free_port()
        doors = {
            name: mesh.add_sidecar(name, port)[0]
            for name, port in [("raw", raw.port), ("app", app.port), ("nginx", nginx), ("dead", 1)]
        }
        mesh.wait_until_ready()
        yield SimpleNamespace(mesh=mesh, server=raw, aiohttp=app, nginx_port=nginx, **doors)


def request(line=b"GET / HTTP/1.1", headers=b"", body=b""):
    trace, sent = new_trace()
    traceparent = sent["traceparent"].encode()
    return trace, b"%b\r\nHost: x\r\ntraceparent: %b\r\n%b\r\n%b" % (
        line,
        traceparent,
        headers,
        body,
    )


def exchange(rig, sent, answer):
    heard = queue.Queue()

    def script(connection):
        heard.put(read_until(connection, sent))
        connection.sendall(answer)

    rig.server.script = script
    with connect(rig.raw) as client:
        client.sendall(sent)
        return read_all(client), heard.get(timeout=10)


def test_case_order_and_repeats_of_headers_are_kept_both_ways(rig):
    lines = b"X-lower-UPPER: 1\r\nSet-Cookie: a\r\nX-Between: 2\r\nSet-Cookie: b\r\n"
    _, sent = request(headers=lines)
    answer = b"HTTP/1.1 200 Fine\r\n%bContent-Length: 0\r\n\r\n" % lines
    assert exchange(rig, sent, answer) == (answer, sent)


def test_a_response_that_ends_with_its_connection_arrives_and_passes(rig):
    trace, sent = request(b"GET / HTTP/1.0")
    answer = b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 300_000
    assert exchange(rig, sent, answer) == (answer, sent)
    assert rig.mesh.transaction(trace)["verdict"] == "pass"


def test_an_ignored_h2c_upgrade_keeps_its_body_and_its_connection(rig):
    upgrade = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nContent-Length: 5\r\n"
    first, second = request(b"POST / HTTP/1.1", upgrade, b"hello"), request()

    def script(connection):
        for _, sent in (first, second):
            connection.sendall(OK if read_until(connection, sent) == sent else b"")

    rig.server.script = script
    with connect(rig.raw) as client:
        for trace, sent in (first, second):
            client.sendall(sent)
            assert read_until(client, b"ok") == OK
            assert rig.mesh.transaction(trace)["verdict"] == "pass"


def test_a_long_query_is_relayed_and_stored_nowhere(rig):
    secrets = b"Cookie: s3cret\r\nAuthorization: Bearer s3cret\r\n"
    trace, sent = request(b"GET /find?q=%b HTTP/1.1" % (b"s3cret" * 1500), secrets)
    assert exchange(rig, sent, OK) == (OK, sent)
    assert rig.mesh.transaction(trace)["calls"][0]["operation"] == "GET /find"
    stored = b"".join(file.read_bytes() for file in rig.mesh.folder.glob("appendonly*/*"))
    eventually(
        lambda: any(trace.encode() in f.read_bytes() for f in rig.mesh.folder.glob("app*/*"))
    )
    assert b"s3cret" not in stored


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(b"GET / HTTP/1.1\nHost: x\n\n", id="bare-line-feeds"),
        pytest.param(b"GET /\r\n", id="http-0.9"),
        pytest.param(b"BREW /pot HTTP/1.1\r\n\r\n", id="unknown-method"),
        pytest.param(b"GET / HTTP/1.1\r\nno colon\r\n\r\n", id="bad-header"),
        pytest.param(b"GET / HTTP/1.1\r\nHost: x\r\n", id="head-that-stalls"),
        pytest.param(b"GET / HTTP/1.1\r\nX: " + b"x" * 300_000 + b"\r\n\r\n", id="huge-head"),
        pytest.param(
            b"POST / HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            id="two-lengths",
        ),
        pytest.param(b"\x16\x03\x01\x00\x01x", id="tls"),
        pytest.param(b"GE", id="ambiguous-start"),
    ],
)
def test_what_cannot_be_parsed_is_relayed_as_it_came(rig, sent):
    assert exchange(rig, sent, b"whatever\r\n") == (b"whatever\r\n", sent)


def test_a_server_may_speak_first(rig):
    rig.server.script = lambda c: (c.sendall(b"220 hello\r\n"), c.sendall(c.recv(99).upper()))
    with connect(rig.raw) as client:
        assert read_until(client, b"\n") == b"220 hello\r\n"
        client.sendall(b"quit")
        assert read_all(client) == b"QUIT"


def test_a_response_follows_a_half_close(rig):
    trace, sent = request()
    rig.server.script = lambda c: c.sendall(OK if read_all(c) == sent else b"")
    with connect(rig.raw) as client:
        client.sendall(sent)
        client.shutdown(socket.SHUT_WR)
        assert read_all(client) == OK
    assert rig.mesh.transaction(trace)["calls"][0]["status"] == 200


def test_the_servers_reset_reaches_the_client_and_fails_the_call(rig):
    trace, sent = request()
    rig.server.script = lambda c: (read_until(c, sent), reset(c))
    with connect(rig.raw) as client:
        client.sendall(sent)
        with pytest.raises(ConnectionResetError):
            client.recv(1)
    assert rig.mesh.transaction(trace)["calls"][0]["phase"] == "no_response"


def test_the_clients_reset_reaches_the_server(rig):
    _, sent = request()
    seen = queue.Queue()

    def script(connection):
        seen.put(read_until(connection, sent))
        try:
            seen.put(connection.recv(1))
        except ConnectionResetError:
            seen.put("reset")

    rig.server.script = script
    client = connect(rig.raw)
    client.sendall(sent)
    seen.get(timeout=10)
    reset(client)
    assert seen.get(timeout=10) == "reset"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (b"", "closed without a response"),
        (OK[:-1], "the response was cut short"),
        (
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n",
            "the response was cut short",
        ),
        (b"SSH-2.0\r\n", "the answer is not HTTP"),
    ],
)
def test_no_response_is_made_up(rig, answer, reason):
    trace, sent = request()
    assert exchange(rig, sent, answer)[0] == answer
    (call,) = rig.mesh.transaction(trace)["calls"]
    assert (call["phase"], call["reason"]) == ("no_response", reason)


def test_a_dead_service_resets_and_the_call_keeps_its_name(rig):
    trace, headers = new_trace()
    with pytest.raises(ConnectionResetError):
        fetch(rig.dead, "/quotes/1", headers=headers)
    (call,) = rig.mesh.transaction(trace)["calls"]
    assert (call["operation"], call["reason"]) == ("GET /quotes/{id}", "connection refused")


def test_an_upgraded_connection_is_judged_at_once_and_then_relayed(rig):
    trace, sent = request(headers=b"Connection: Upgrade\r\nUpgrade: websocket\r\n")
    switch = (
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Accept: s3pPLMBiTH2cxaQ9kYGzzhZRbKo=\r\n\r\n"  # It holds "h2c" by chance.
    )
    rig.server.script = lambda c: (
        read_until(c, sent),
        c.sendall(switch + b"hi"),
        c.sendall(c.recv(9)),
    )
    with connect(rig.raw) as client:
        client.sendall(sent)
        assert read_until(client, b"\r\nhi") == switch + b"hi"
        assert rig.mesh.transaction(trace)["verdict"] == "pass"
        client.sendall(b"GET /")
        assert read_all(client) == b"GET /"


def test_events_stream_as_they_come_and_are_judged_on_the_first(rig):
    trace, sent = request()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n"
    rig.server.script = lambda c: (read_until(c, sent), c.sendall(head), read_all(c))
    with connect(rig.raw) as client:
        client.sendall(sent)
        assert read_until(client, b"1\n\n") == head
        assert rig.mesh.transaction(trace)["verdict"] == "pass"


@pytest.mark.parametrize("framing", [b"Content-Length: 99", b"Transfer-Encoding: chunked"])
def test_a_head_with_no_body_arrives_and_fails_when_its_user_times_out(rig, framing):
    trace, sent = request(b"GET /stalls HTTP/1.1")
    head = b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % framing
    rig.server.script = lambda c: (read_until(c, sent), c.sendall(head), read_all(c))
    with connect(rig.raw) as client:
        client.sendall(sent)
        assert read_until(client, head) == head
        client.settimeout(0.5)
        with pytest.raises(TimeoutError):
            client.recv(1)
    (call,) = rig.mesh.transaction(trace)["calls"]
    assert (call["phase"], call["reason"][:20]) == ("no_response", "the response stalled")


def test_a_stalled_reader_does_not_freeze_the_other_direction(rig):
    heard, stalled = queue.Queue(), threading.Event()

    def script(connection):
        connection.settimeout(0.3)
        with pytest.raises(TimeoutError):
            connection.sendall(bytes(200_000_000))
        stalled.set()
        connection.settimeout(10)
        heard.put(connection.recv(99))

    rig.server.script = script
    with connect(rig.raw) as client:
        assert stalled.wait(10)
        client.sendall(b"still here")
        assert heard.get(timeout=10) == b"still here"


def curl(*arguments):
    command = [require("curl"), "-sS", "--noproxy", "*", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, timeout=30)


def test_curl_uploads_to_aiohttp_in_chunks(rig, tmp_path):
    content = json.dumps(list(range(400_000))).encode()
    (tmp_path / "upload").write_bytes(content)
    flags = ["-H", "Transfer-Encoding: chunked", "-H", "Expect:"]
    done = curl(*flags, "--data-binary", f"@{tmp_path}/upload", f"http://127.0.0.1:{rig.app}/")
    assert done.stdout == content


def test_curl_and_nginx_behave_as_they_do_directly(rig):
    (rig.mesh.folder / "big").write_bytes(b"0123456789" * 300_000)
    server = f"listen 127.0.0.1:{rig.nginx_port}; root .; gzip on; gzip_types *;"
    start_nginx(rig.mesh, "web-server", f"server {{ {server} client_max_body_size 1k; }}")
    eventually(lambda: listens(rig.nginx_port))
    summary = ["-w", "%{http_code} %{num_connects} %{size_download};"]
    upload = ["--data-binary", f"@{rig.mesh.folder}/big"]
    for flags in ([], ["--compressed"], ["-r", "5-9"], ["-0"], upload, [*upload, "-H", "Expect:"]):
        direct, proxied = (
            curl(*summary, *flags, *[f"http://127.0.0.1:{port}/big"] * 2).stdout
            for port in (rig.nginx_port, rig.nginx)
        )
        assert proxied == direct, flags
