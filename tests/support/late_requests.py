"""A loopback proxy that holds one request back, as a slow network or a busy server would."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.harness import fetch


class HoldingProxy(ThreadingHTTPServer):
    """It takes the first request of this method and path, and passes it on only in `release`."""

    def __init__(self, port, method, path):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.target_port, self.awaited = port, (method, path)
        self.held = None
        self.is_holding, self.hang_up = threading.Event(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.hang_up.set()
        self.shutdown()
        self.server_close()

    def release(self):
        return fetch(self.target_port, *self.held)


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = (self.path, self.command, body, dict(self.headers))
        if (self.command, self.path) == proxy.awaited and not proxy.held:
            proxy.held = request
            proxy.is_holding.set()
            proxy.hang_up.wait()
            return
        reply = fetch(proxy.target_port, *request)
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.headers["Content-Type"])
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        pass
