"""A stack of twenty nginx services. Each passes a request on to its partner, which answers."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.harness import free_port
from tests.support.stacks import SERVERS_IMAGE, Stack

SERVICES = [f"s{number}" for number in range(20)]
NGINX = """
daemon off;
events {}
http {
  access_log off;
  resolver 127.0.0.11 ipv6=off;
  server {
    listen 80;
    location /orders/ { set $partner PARTNER; proxy_pass http://$partner/price; }
    location /price { return 200 '{"price": 4210}'; }
  }
}
"""


@contextmanager
def wide_stack() -> Iterator[tuple[Stack, dict[str, int]]]:
    """Give the stack, which is not started yet, and each service's published port."""
    ports = {name: free_port() for name in SERVICES}
    with tempfile.TemporaryDirectory() as folder, Stack(Path(folder)) as stack:
        services = {}
        for number, name in enumerate(SERVICES):
            stack.write(f"{name}.conf", NGINX.replace("PARTNER", SERVICES[number ^ 1]))
            services[name] = {
                "image": SERVERS_IMAGE,
                "command": "nginx -c /nginx.conf",
                "volumes": [f"./{name}.conf:/nginx.conf:ro"],
                "ports": [f"127.0.0.1:{ports[name]}:80"],
                "stop_signal": "SIGKILL",
            }
        stack.write("compose.yaml", json.dumps({"services": services}))
        yield stack, ports
