"""A JSON service that the shop calls. PRICE_FORMAT stands for the version that is deployed."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shop.defects import has_defect

FORMATS: dict[str, dict[str, object]] = {
    "usual": {"currency": "EUR", "cents": 500},
    "dropped": {"currency": "EUR"},
    "renamed": {"currency": "EUR", "amount": 500},
    "quoted": {"currency": "EUR", "cents": "500"},
}


class Prices(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if has_defect("unavailable"):
            self.send_error(503)
            return
        body = json.dumps(FORMATS[os.environ["PRICE_FORMAT"]]).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("", 8000), Prices).serve_forever()
