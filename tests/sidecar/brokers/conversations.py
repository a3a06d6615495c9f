"""Record what a real client and server say, and play it to a layer in other packets."""

import itertools
import select
import socket
from contextlib import contextmanager
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.connection import Client
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.commands import ConnectionBroken, Wait, WaitCompleted
from meshsleuth.sidecar.protocols.decoded.layer import DecoderLayer
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.layers import OPTIONS
from tests.sidecar.monitors import monitor_for
from tests.support.servers import RawServer, connect

FIN, RST = object(), object()
"""In the place of a packet's bytes."""


class Tap(RawServer):
    """A relay that keeps each connection's packets, as pairs of `is_from_client` and bytes."""

    def __init__(self, upstream, rewrite_response=bytes):
        self.conversations = []
        self._upstream, self._rewrite = upstream, rewrite_response
        super().__init__(self._relay)

    def _relay(self, client):
        self.conversations.append(packets := [])
        with connect(self._upstream) as server:
            others = {client: server, server: client}
            while others:
                for sender in select.select(list(others), [], [])[0]:
                    if data := sender.recv(1 << 20):
                        data = data if sender is client else self._rewrite(data)
                        packets.append((sender is client, data))
                        others[sender].sendall(data)
                    else:
                        others.pop(sender).shutdown(socket.SHUT_WR)


@contextmanager
def tap_on(broker):
    """A Kafka broker tells its clients its own address. They get the tap's `advertised` port."""

    def address(port):
        return b"127.0.0.1" + port.to_bytes(4)

    with Tap(broker, lambda data: data.replace(address(broker), address(tap.advertised))) as tap:
        tap.advertised = tap.port
        yield tap


def replay(decoder, packets):
    """Return the bytes that came out in each direction, the calls, and the queues' counts."""
    outbox, records = Outbox("boot"), []
    outbox.add = lambda _, record: records.append(record)
    monitor = monitor_for("app", outbox, lambda: 1.0)
    context = Context(Client(peername=("", 0), sockname=("", 0)), OPTIONS)
    client, server = context.client, context.server
    layer = DecoderLayer(context, Route(False, "other", Address("other", 1)), monitor, decoder)
    got = {server: bytearray(), client: bytearray()}

    def handle(event):
        for command in list(layer.handle_event(event)):
            if isinstance(command, commands.SendData):
                got[command.connection] += command.data
            elif isinstance(command, Wait):
                handle(WaitCompleted(command, _result_of(command)))

    for is_from_client, data in packets:
        sender = client if is_from_client else server
        if data is FIN:
            handle(events.ConnectionClosed(sender))
        elif data is RST:
            handle(ConnectionBroken(sender, "connection reset"))
        elif data:
            handle(events.DataReceived(sender, data))
    handle(events.ConnectionClosed(client))
    handle(events.ConnectionClosed(server))
    for work in monitor.works.over(60.0):
        monitor.end_work(work)
    assert not monitor.open
    assert not monitor.works.open
    calls = [(c.operation, c.error_code, c.reason) for c in records if isinstance(c, Call)]
    return SimpleNamespace(
        sent={True: got[server], False: got[client]},
        calls=calls,
        queues=monitor.queues.take(),
        was_understood=not monitor.unparsed_connections,
    )


def _result_of(wait):
    """With no Redis and no fault, nothing that a layer waits for needs the event loop."""
    try:
        wait.work().send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waits")


def sent_in(packets):
    return {way: b"".join(data for own, data in packets if own == way) for way in (True, False)}


def resplit(packets, sizes):
    sizes = itertools.cycle(sizes)
    for is_from_client, turn in itertools.groupby(packets, lambda packet: packet[0]):
        data, at = b"".join(piece for _, piece in turn), 0
        while at < len(data):
            # The middle of a long message goes in large pieces, to save time.
            size = next(sizes) if min(at, len(data) - at) < 1500 else next(sizes) + 997
            yield is_from_client, data[at : at + size]
            at += size


def assert_any_split_reads_alike(decoder, conversations):
    """Return the operations that were read."""
    conversations = [list(packets) for packets in conversations if packets]
    expected = [replay(decoder, packets) for packets in conversations]
    for packets, result in zip(conversations, expected, strict=True):
        assert decoder.recognizes(packets[0][1], b"")
        assert result.was_understood
        assert result.sent == sent_in(packets)

    @settings(max_examples=20)
    @given(st.lists(st.integers(1, 40) | st.integers(1, 70_000), min_size=1, max_size=8))
    def check(sizes):
        assert [replay(decoder, resplit(one, sizes)) for one in conversations] == expected

    check()
    return {operation for result in expected for operation, _, _ in result.calls}
