"""`GET /REACTION/HOST` calls that host. The reaction says what to do if it does not resolve."""

import os
import socket
import struct
import threading
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALLEE = os.environ.get("CALLEE")
NXDOMAIN, TYPE_A = 3, b"\0\1"
LOOPBACK_RECORD = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1"


def serve_names(sock):
    """Only `intranet.corp.test` exists, and names that start with `silent` get no answer."""
    while True:
        query, client = sock.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        exists = question.startswith(b"\x08intranet\x04corp\x04test\0")
        record = LOOPBACK_RECORD if exists and question[-4:-2] == TYPE_A else b""
        head = struct.pack("!5H", 0x8180 | (0 if exists else NXDOMAIN), 1, bool(record), 0, 0)
        if not question.startswith(b"\x06silent"):
            sock.sendto(query[:2] + head + question + record, client)


def status_of(host, path):
    connection = HTTPConnection(host, timeout=1.5)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if status := self.forward() if CALLEE else self.call():
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def forward(self):
        try:
            return 200 if status_of(CALLEE, self.path) == 200 else 502
        except (OSError, HTTPException):
            return 502

    def call(self):
        reaction, _, host = self.path[1:].partition("/")
        try:
            if host:
                status_of(host, "/")
        except socket.gaierror:
            if reaction == "crash":
                os._exit(1)
            return {"answer": 500, "close": None, "ignore": 200}[reaction]
        return 500 if reaction == "bug" else 200


names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
threading.Thread(target=serve_names, args=(names,), daemon=True).start()
ThreadingHTTPServer(("", 80), Handler).serve_forever()
