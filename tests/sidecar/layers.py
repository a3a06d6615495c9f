"""Drive a protocol layer with packets, as the connection handler does, with no sockets."""

import time
from types import SimpleNamespace

from mitmproxy.connection import Client
from mitmproxy.options import Options
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.commands import HandOver
from meshsleuth.sidecar.protocols.http1.layer import Http1Layer
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for

OPTIONS = Options()


def converse(upward, downward, *, inbound=False, short_cuts=True, make_layer=Http1Layer):
    """Return what the server got, what the client got, and what was recorded, in order."""
    outbox, records = Outbox("boot"), []
    outbox.add = lambda _, record: records.append(record)
    monitor = monitor_for("app", outbox, time.monotonic)
    context = Context(Client(peername=("", 0), sockname=("", 0)), OPTIONS)
    client, server = context.client, context.server
    layer = make_layer(context, Route(inbound, "app", Address("app", 80)), monitor)
    script = [events.DataReceived(client, packet) for packet in upward if packet]
    script += [events.DataReceived(server, packet) for packet in downward if packet]
    script += [events.ConnectionClosed(server), events.ConnectionClosed(client)]
    got = {server: b"", client: b""}
    for event in script:
        if short_cuts and isinstance(layer, Http1Layer) and isinstance(event, events.DataReceived):
            is_up = event.connection is client
            if passed := (layer.whole_request if is_up else layer.whole_response)(event.data):
                got[server if is_up else client] += passed
                continue
        for command in layer.handle_event(event):
            if isinstance(command, commands.SendData):
                got[command.connection] += command.data
            elif isinstance(command, HandOver):
                layer = command.layer
    assert not monitor.open
    monitor.fields.read_some(2**30)
    calls = [record for record in records if isinstance(record, Call)]
    return SimpleNamespace(at_server=got[server], at_client=got[client], calls=calls)
