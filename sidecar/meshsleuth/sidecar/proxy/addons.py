"""Users' own mitmproxy addons.

Their hooks fire only in mitmproxy's own HTTP layer and connection handler. So with an addon, our
HTTP/1.x layer reaches the server through those, over a socket pair. Ids, the oracle and faults
work as ever, and judge the response as the addon left it.
"""

import asyncio
import logging
import socket
from collections.abc import Sequence
from pathlib import Path

from mitmproxy import http
from mitmproxy.addons import core, proxyserver, script
from mitmproxy.connection import Client
from mitmproxy.master import Master
from mitmproxy.proxy import layers, mode_servers, mode_specs
from mitmproxy.proxy.layer import NextLayer
from mitmproxy.proxy.layers.http import HTTPMode
from mitmproxy.utils import asyncio_utils

from meshsleuth.common.addresses import Address
from meshsleuth.common.errors import UserError
from meshsleuth.sidecar.linking.trace_headers import MESH_HEADER

_NEVER_S = 10 * 365 * 86400


class _Guard:
    """Runs after the user's addons."""

    def next_layer(self, choice: NextLayer) -> None:
        choice.layer = choice.layer or layers.TCPLayer(choice.context, ignore=True)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self.request(flow)

    def request(self, flow: http.HTTPFlow) -> None:
        if (flow.request.host, flow.request.port) != flow.server_conn.address:
            # An addon sends the request elsewhere, where no sidecar may wait for our header.
            flow.request.headers.pop(MESH_HEADER, None)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        if flow.response.headers.get("content-type", "").startswith("text/event-stream"):
            flow.response.stream = True


class _LoadErrors(logging.Handler):
    """mitmproxy logs what goes wrong in a script, and carries on without it."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.first: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        cause = repr(record.exc_info[1]) if record.exc_info else record.getMessage()
        self.first = self.first or cause


class StockLayer:
    def __init__(self, master: Master, scripts: Sequence[Path]) -> None:
        self._master = master
        self._mode = mode_specs.ProxyMode.parse("transparent")
        master.addons.add(core.Core(), proxyserver.Proxyserver())
        master.options.update(
            server=False, mode=[], tcp_timeout=_NEVER_S, stream_large_bodies="16m"
        )
        for path in scripts:
            self._load(path)
        master.addons.add(_Guard())

    def _load(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"--addon: there is no file {path}. Check the path.")
        errors, log = _LoadErrors(), logging.getLogger("mitmproxy")
        log.addHandler(errors)
        log.propagate = False
        try:
            loaded = script.Script(str(path), reload=False)
        finally:
            log.removeHandler(errors)
            log.propagate = True
        if errors.first:
            raise UserError(f"--addon: cannot load {path}: {errors.first}. Mend the file.")
        self._master.addons.chain.append(loaded)

    def __call__(self, client: Client, upstream: Address) -> socket.socket:
        """Return a socket that leads through the addons to the server."""
        ours, theirs = socket.socketpair()
        asyncio_utils.create_task(
            self._serve(theirs, client, upstream), name="stock layer", keep_ref=True
        )
        return ours

    async def _serve(self, end: socket.socket, client: Client, upstream: Address) -> None:
        reader, writer = await asyncio.open_connection(sock=end)
        handler = mode_servers.ProxyConnectionHandler(
            self._master, reader, _WriterFor(writer, client), self._master.options, self._mode
        )
        context = handler.layer.context
        context.server.address = (upstream.host, upstream.port)
        handler.layer = layers.HttpLayer(context, HTTPMode.transparent)
        await handler.handle_client()


class _WriterFor:
    """The socket pair's writer, which gives the real client's addresses."""

    def __init__(self, writer: asyncio.StreamWriter, client: Client) -> None:
        self._writer = writer
        self._addresses = {"peername": client.peername, "sockname": client.sockname}

    def get_extra_info(self, name: str, default: object = None) -> object:
        return self._addresses.get(name, default)

    def __getattr__(self, name: str) -> object:
        return getattr(self._writer, name)
