"""Logs two lines for each request, or fails in the way that the path names."""

import logging
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")


def price(name):
    return {}[name]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status = 200
        logging.info("opened cart %d", self.client_address[1])
        if self.path == "/raise":
            try:
                price("pear")
            except KeyError:
                logging.exception("no price")
                status = 500
        elif self.path == "/complain":
            logging.error("cart %d is stale", self.client_address[1])
        elif self.path == "/grow":
            subprocess.run([sys.executable, "-c", "b'x' * 10**9"])
        logging.info("closed cart")
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


if sys.argv[1:] == ["crash"]:
    price("plum")
ThreadingHTTPServer(("", 80), Handler).serve_forever()
