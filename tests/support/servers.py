"""Servers for the sidecar to stand in front of."""

import asyncio
import gzip
import json
import socket
import socketserver
import struct
import threading
from contextlib import suppress

from aiohttp import ClientError, ClientSession, TCPConnector, web

from tests.support.harness import free_port


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def read_until(connection, marker):
    data = b""
    while marker not in data and (piece := connection.recv(65536)):
        data += piece
    return data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port), timeout=15)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


class RawServer(socketserver.ThreadingTCPServer):
    """Hands each connection to `script`, which a test sets."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, script=None):
        self.port = free_port()
        self.script = script
        super().__init__(("127.0.0.1", self.port), None)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        request.settimeout(15)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            self.script(request)

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class App:
    """An aiohttp service that does what the request's `X-Plan` header says, as JSON:

    status, body, gzip, hang   its own answer
    calls                      a list of {to, path, ...a plan}, made in turn
    absorb                     answer 200 even if a call fails
    forward                    the headers to pass on, `traceparent` by default
    """

    def __init__(self):
        self.port = free_port()
        self.exits = {}
        self.seen = []
        self.release = threading.Event()
        self.routes = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._runner = self._run(self._start())

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        self._session = ClientSession(connector=TCPConnector(force_close=True))
        server = web.Server(self._handle, max_line_size=20_000, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port).start()
        return runner

    async def _handle(self, request):
        self.seen.append(request.headers)
        if request.path in self.routes:
            return await self.routes[request.path](request)
        received = await request.content.read()
        plan = json.loads(request.headers.get("X-Plan", "{}"))
        forwarded = plan.get("forward", ["traceparent"])
        headers = {name: request.headers[name] for name in forwarded if name in request.headers}
        for call in plan.get("calls", ()):
            url = f"http://127.0.0.1:{self.exits[call['to']]}{call.get('path', '/')}"
            try:
                sent = headers | call.get("headers", {}) | planned(**call)
                async with self._session.get(url, headers=sent) as response:
                    await response.read()
                    failed = response.status >= 500
            except ClientError:
                failed = True
            if failed and not plan.get("absorb"):
                return web.Response(status=502)
        if plan.get("hang"):
            await asyncio.to_thread(self.release.wait, 15)
        body = json.dumps(plan["body"]).encode() if "body" in plan else received
        encoding = {"Content-Encoding": "gzip"} if plan.get("gzip") else {}
        body = gzip.compress(body) if encoding else body
        return web.Response(status=plan.get("status", 200), body=body, headers=encoding)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release.set()
        self._run(self._session.close())
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)


def planned(**plan):
    return {"X-Plan": json.dumps(plan)}
