"""Record what a real client and server say to each other, and play it to a decoder in pieces."""

import select
import time
from contextlib import contextmanager
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.proxy import commands, events

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.contexts import CLIENT, SERVER, SharedContext
from meshsleuth.sidecar.protocols.decoded.layer import DecoderLayer
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for
from tests.support.harness import eventually
from tests.support.servers import RawServer, connect


@contextmanager
def recording(upstream):
    """Yield a port, and a list that gains a connection's packets, each after its sender."""
    packets, ended = [], []

    def forward(client):
        with connect(upstream) as server:
            while True:
                sender = select.select([client, server], [], [], 15)[0][0]
                if not (data := sender.recv(65536)):
                    return ended.append(True)
                packets.append((CLIENT if sender is client else SERVER, data))
                (server if sender is client else client).sendall(data)

    with RawServer(forward) as tap:
        yield tap.port, packets
        eventually(lambda: ended)


def play(protocol, packets):
    """Return what each end got, the calls, and the layer."""
    outbox, records = Outbox("boot"), []
    outbox.add = lambda _, record: records.append(record)
    monitor = monitor_for("app", outbox, time.monotonic)
    layer = DecoderLayer(SharedContext(), Route(True, "app", Address("app", 1)), monitor, protocol)
    monitor.policies["app"].add_traceparent = False
    got = {SERVER: b"", CLIENT: b""}
    for sender, data in packets:
        for command in layer.handle_event(events.DataReceived(sender, data)) if data else ():
            if isinstance(command, commands.SendData):
                got[command.connection] += command.data
    return got, [record for record in records if isinstance(record, Call)], layer


def outline(calls):
    return [(call.operation, call.error_code, call.reason) for call in calls]


def assert_same_under_any_split(protocol, packets):
    """Return the calls."""
    sent = {
        receiver: b"".join(data for sender, data in packets if sender is not receiver)
        for receiver in (SERVER, CLIENT)
    }
    expected = play(protocol, packets)[1]

    def check(pieces):
        got, calls, layer = play(protocol, pieces)
        assert (got, outline(calls)) == (sent, outline(expected))
        assert [call.statement for call in calls] == [call.statement for call in expected]
        assert [call.response_bytes for call in calls] == [call.response_bytes for call in expected]
        assert not layer.monitor.unparsed_connections

    @settings(max_examples=25)
    @given(st.randoms(use_true_random=False), st.integers(1, 6))
    def split_anywhere(random, cuts):
        pieces = []
        for sender, data in packets:
            edges = [0, *sorted(random.randrange(len(data)) for _ in range(cuts)), len(data)]
            pieces += [(sender, data[start:end]) for start, end in pairwise(edges)]
        check(pieces)

    split_anywhere()
    check([(sender, data[at : at + 1]) for sender, data in packets for at in range(len(data))])
    return expected
