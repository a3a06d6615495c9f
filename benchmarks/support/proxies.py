"""The proxies that the benchmarks compare, each in front of one upstream port."""

import sys
import time
from pathlib import Path

import psutil
from redis import Redis

from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from tests.support.harness import Mesh, eventually, free_port, listens, require, start_nginx

_CPU_CLOCK = 2
"""Linux makes the id of a process's clock from its pid and this."""


def cpu_seconds(process: psutil.Process) -> float:
    """Count all its threads, to the nanosecond. The kernel's ticks are too coarse for idling."""
    return time.clock_gettime(~process.pid << 3 | _CPU_CLOCK)


def wait_until_read(mesh: Mesh) -> None:
    """The diagnoser must not compete with the next proxy for the processor."""
    time.sleep(0.3)
    with Redis.from_url(mesh.redis_url) as redis:
        eventually(lambda: not any(redis.xlen(names.stream) for names in PARTITION_KEYS), 120)


def megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def start_backend(mesh: Mesh) -> int:
    port = free_port()
    server = f"""server {{ listen 127.0.0.1:{port}; return 200 '{{"price": 4210}}'; }}"""
    start_nginx(mesh, "backend", server)
    eventually(lambda: listens(port))
    return port


def nginx(mesh: Mesh, upstream: int) -> int:
    port = free_port()
    start_nginx(
        mesh,
        "nginx",
        f"""upstream app {{ server 127.0.0.1:{upstream}; keepalive 64; }}
        server {{ listen 127.0.0.1:{port}; location / {{
            proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; }} }}""",
    )
    return port


def traefik(mesh: Mesh, upstream: int, protocol: str = "http") -> int:
    """`protocol` is http, h2c or tcp."""
    port = free_port()
    kind, rule = ("tcp", "HostSNI(`*`)") if protocol == "tcp" else ("http", "PathPrefix(`/`)")
    address = f"127.0.0.1:{upstream}"
    server = f"address: '{address}'" if kind == "tcp" else f"url: '{protocol}://{address}'"
    (mesh.folder / "traefik-routes.yaml").write_text(f"""
{kind}:
  routers: {{app: {{rule: "{rule}", service: app}}}}
  services: {{app: {{loadBalancer: {{servers: [{{{server}}}]}}}}}}
""")
    flags = [
        f"--entrypoints.web.address=127.0.0.1:{port}",
        "--providers.file.filename=traefik-routes.yaml",
        "--global.checknewversion=false",
    ]
    mesh.spawn("traefik", [require("traefik"), *flags])
    return port


def mitmdump(mesh: Mesh, upstream: int, *flags: str) -> int:
    port = free_port()
    mode = f"reverse:http://127.0.0.1:{upstream}@127.0.0.1:{port}"
    program = Path(sys.executable).with_name("mitmdump")
    mesh.spawn(
        "mitmdump", [program, "--quiet", "--mode", mode, "--set", f"confdir={mesh.folder}", *flags]
    )
    return port


def stock_http2(mesh: Mesh, upstream: int) -> int:
    """mitmproxy speaks HTTP/2 only after TLS has agreed on it, so this tells it that TLS has."""
    (mesh.folder / "h2c.py").write_text("""
from mitmproxy.proxy import layers

def next_layer(choice):
    choice.context.client.alpn = b"h2"
    choice.layer = layers.HttpLayer(choice.context, layers.http.HTTPMode.transparent)

def server_connected(data):
    data.server.alpn = b"h2"
""")
    return mitmdump(mesh, upstream, "--scripts=h2c.py")


def sidecar(mesh: Mesh, upstream: int) -> int:
    port, _ = mesh.add_sidecar("sidecar", upstream)
    mesh.wait_until_ready()
    return port
