"""Reach a diagnoser in the cluster at a port on our loopback, for as long as this process lives."""

import json
import select
import socket
import threading
from contextlib import closing, suppress
from typing import Any

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import DEFAULT_PORT
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster

_CHUNK_BYTES = 2**16


class PortForward:
    """Each connection has a tunnel of its own, so a diagnoser that is replaced costs only those."""

    def __init__(self, cluster: Cluster, own: str) -> None:
        self._cluster = cluster
        self._own = own
        self._pod: str | None = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            client = self._listener.accept()[0]
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            try:
                tunnel = self._open_tunnel()
            except UserError as error:
                _refuse(client, str(error))
                return
            with closing(tunnel):
                if not _relay(client, tunnel.socket(DEFAULT_PORT)):
                    self._pod = None

    def _open_tunnel(self) -> Any:
        if known := self._pod:
            with suppress(UserError):
                return self._cluster.forward(self._own, known, DEFAULT_PORT)
        found = self._cluster.list("Pod", self._own, labelSelector=f"{names.ROLE}=diagnoser")
        if not (ready := list(filter(pods.is_ready, found))):
            raise UserError(f"No diagnoser is ready. See `kubectl get pods -n {self._own}`.")
        self._pod = pod = pods.name_of(ready[0])
        return self._cluster.forward(self._own, pod, DEFAULT_PORT)


def _relay(client: socket.socket, server: socket.socket) -> bool:
    """Say whether the server has answered."""
    has_answered = False
    while True:
        for source in select.select([client, server], [], [])[0]:
            if not (data := source.recv(_CHUNK_BYTES)):
                return has_answered
            has_answered |= source is server
            (server if source is client else client).sendall(data)


def _refuse(client: socket.socket, cause: str) -> None:
    """Answer as a diagnoser would, so that a command shows the cause, and may try again."""
    body = json.dumps({"status": 503, "title": "Service Unavailable", "detail": cause})
    head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/problem+json"
    client.sendall(
        f"{head}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()
    )
    # To close with the request unread would reset the connection, and lose the answer.
    client.shutdown(socket.SHUT_WR)
    while client.recv(_CHUNK_BYTES):
        pass
