"""A real Redis Cluster of three masters, with a password and TLS."""

import subprocess

from tests.support.harness import eventually, free_port, listens, require

PASSWORD = "s3cret"


def start_cluster(mesh):
    """Return its URL."""
    key, certificate = mesh.folder / "key.pem", mesh.folder / "certificate.pem"
    made_for = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    request = [require("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *made_for]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    ports = [free_port() for _ in range(3)]
    for port in ports:
        (mesh.folder / f"{port}.conf").write_text(f"""
            bind 127.0.0.1
            port 0
            tls-port {port}
            cluster-port {free_port()}
            cluster-enabled yes
            cluster-announce-ip 127.0.0.1
            cluster-config-file nodes-{port}.conf
            tls-cluster yes
            tls-cert-file {certificate}
            tls-key-file {key}
            tls-ca-cert-file {certificate}
            tls-auth-clients no
            requirepass {PASSWORD}
            save ""
        """)
        mesh.spawn(f"redis-{port}", [require("redis-server"), f"{port}.conf"])
    eventually(lambda: all(map(listens, ports)))
    client = [require("redis-cli"), "--tls", "--cacert", certificate, "-a", PASSWORD]
    create = ["--cluster", "create", *(f"127.0.0.1:{port}" for port in ports), "--cluster-yes"]
    subprocess.run([*client, *create], check=True, capture_output=True, timeout=60)
    for port in ports:
        ask = [*client, "-p", str(port), "cluster", "info"]
        eventually(lambda ask=ask: b"state:ok" in subprocess.run(ask, capture_output=True).stdout)
    return f"rediss+cluster://:{PASSWORD}@127.0.0.1:{ports[0]}?ssl_ca_certs={certificate}"
