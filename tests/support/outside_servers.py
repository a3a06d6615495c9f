"""Real servers that others wrote, on loopback: sshd, Jaeger and Prometheus."""

import getpass
import subprocess
from pathlib import Path
from types import SimpleNamespace

from tests.support.harness import eventually, fetch, free_port, listens, require


def start_sshd(mesh, name):
    """Return the settings that log in to it."""
    folder, port = mesh.folder / name, free_port()
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run([require("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / key])
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    if getpass.getuser() == "root":
        Path("/run/sshd").mkdir(exist_ok=True)
    options = [f"ListenAddress=127.0.0.1:{port}", f"HostKey={folder}/host", "PidFile=none"]
    options += [f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no", "UsePAM=no"]
    options += ["PasswordAuthentication=no", f"SetEnv=HOME={folder} WORKER={name}"]
    mesh.spawn(name, [require("sshd"), "-De", "-f/dev/null", *(f"-o{one}" for one in options)])
    eventually(lambda: listens(port))
    files = {"identity_file": str(folder / "user"), "known_hosts": str(folder / "known")}
    return {"host": "127.0.0.1", "port": port, **files}


def start_jaeger(mesh):
    ports = SimpleNamespace(query=free_port(), zipkin=free_port())
    addresses = {
        "query.http-server.host-port": ports.query,
        "collector.zipkin.host-port": ports.zipkin,
        **{
            f"{n}.host-port": free_port()
            for n in ("admin.http", "http-server", "query.grpc-server")
        },
        **{f"collector.{kind}-server.host-port": free_port() for kind in ("grpc", "http")},
        **{
            f"processor.{kind}.server-host-port": free_port()
            for kind in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
        },
    }
    flags = [f"--{name}=127.0.0.1:{port}" for name, port in addresses.items()]
    mesh.spawn("jaeger", [require("jaeger-all-in-one"), *flags], {"JAEGER_DISABLED": "true"})
    eventually(lambda: listens(ports.zipkin) and fetch(ports.query, "/api/services").status == 200)
    return ports


def start_prometheus(mesh, target_port=None):
    """It scrapes the target, or else itself."""
    port = free_port()
    (mesh.folder / "prometheus.yml").write_text(f"""
        global: {{scrape_interval: 200ms}}
        scrape_configs:
          - {{job_name: it, static_configs: [targets: ["127.0.0.1:{target_port or port}"]]}}
    """)
    mesh.spawn("prometheus", [require("prometheus"), f"--web.listen-address=127.0.0.1:{port}"])
    eventually(lambda: b'"value"' in fetch(port, "/api/v1/query?query=up").body)
    return port
