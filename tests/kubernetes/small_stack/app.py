"""Calls the Service that the path names, or misbehaves in the way that it names."""

import logging
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

CALLS = {"/quote": "quotes-api", "/stock": "store-0.store:8000", "/rate": "rates"}


class Handler(BaseHTTPRequestHandler):
    is_broken = False

    def do_GET(self):
        status = 200
        try:
            if self.path in CALLS:
                urlopen(f"http://{CALLS[self.path]}/value", timeout=1.5).close()
            elif self.path == "/value" and Handler.is_broken:
                {}["pear"]
        except OSError as error:
            print("unanswered:", self.path, repr(error), flush=True)
            status = 502
        except KeyError:
            logging.exception("no price")
            status = 500
        if self.path in ("/break", "/mend"):
            Handler.is_broken = self.path == "/break"
        elif self.path == "/grow":
            b"x" * 10**9
        if "x-meshsleuth" in self.headers:
            status = 418
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        print(self.path, flush=True)


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("", int(sys.argv[1])), Handler).serve_forever()
