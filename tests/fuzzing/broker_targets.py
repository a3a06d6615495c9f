"""Fuzz targets for the decoders of brokers and of MongoDB, and for Celery's envelope."""

import json
import struct
from contextlib import suppress

from meshsleuth.contracts.protocols.base import UndecodableError
from meshsleuth.contracts.protocols.messaging import celery
from meshsleuth.contracts.protocols.messaging.amqp import Amqp
from meshsleuth.contracts.protocols.messaging.amqp_fields import method_frame
from meshsleuth.contracts.protocols.messaging.kafka import Kafka
from meshsleuth.contracts.protocols.mongodb import bson
from meshsleuth.contracts.protocols.mongodb.decoder import Mongodb

TURN = b"||"
"""In an input, what ends one side's bytes. The client speaks first."""


def read_all(decoder, data):
    """Read a conversation as it is, and again with each of its first requests rejected."""
    turns = data.split(TURN)
    decoder.recognizes(turns[0], b"")
    for rejected in range(4):
        with suppress(UndecodableError):
            _read(decoder(1), turns, rejected)


def _read(decoder, turns, rejected):
    streams, positions, requests = [b"", b""], [0, 0], 0
    for number, turn in enumerate(turns):
        way = number % 2
        read = decoder.read_response if way else decoder.read_request
        streams[way] += turn
        while positions[way] < len(streams[way]) and (part := read(streams[way], positions[way])):
            assert part.length > 0
            assert part.replacement is None or decoder.holds_back
            first_bytes = streams[way][positions[way] :][: part.length]
            positions[way] += part.length
            if not way and (exchange := part.exchange) and not exchange.has_begun:
                exchange.has_begun, requests = True, requests + 1
                if requests == rejected and (errors := list(decoder.errors_for(exchange))):
                    exchange.injected_error = errors[0]
                    decoder.reject(exchange, first_bytes)


def _sized(data, size):
    return len(data).to_bytes(size) + data


def _amqp_seeds():
    def method(kind, number, arguments=b"", channel=1):
        return method_frame(channel, (kind, number), arguments)

    headers = _sized(b"\4taskS\0\0\0\1t\2idS\0\0\0\1i\7retriesI\0\0\0\0", 4)
    header = b"\0\x3c\0\0" + (2).to_bytes(8) + b"\x24\0" + headers + b"\1c"
    content = b"\2\0\1" + _sized(header, 4) + b"\xce\3\0\1\0\0\0\2hi\xce"
    tag, close = (1).to_bytes(8), b"\1\x94\x0cexchange 'e'\0\x3c\0\x28"
    opening = [b"AMQP\0\0\x09\1", method(10, 41, b"\0", 0), method(20, 10, b"\0"), method(20, 11)]
    publish = method(85, 10, b"\1") + method(60, 40, b"\0\0\1e\1k\0") + content
    consume = method(50, 20, b"\0\0\1q\1e\1k\1\0\0\0\0") + method(60, 20, b"\0\0\1q\1c\x08")
    delivery = method(60, 60, b"\1c" + tag + b"\0\1e\1k") + content
    endings = (
        [publish, method(60, 80, tag + b"\1"), method(20, 40, close), method(20, 41)],
        [publish, method(20, 40, close) + method(10, 50, close, 0)],
        [publish, method(10, 51, channel=0)],
        [consume, delivery, method(60, 90, tag + b"\1") + method(60, 30, b"\1c\1")],
        [method(60, 70, b"\0\0\1q\0"), method(60, 71, tag + b"\0\0\1q\0\0\0\0") + content],
    )
    return [TURN.join(opening + ending) for ending in endings]


def _kafka_seeds():
    def exchange(key, version, request, response):
        head = struct.pack("!hhih", key, version, 1, 1) + b"c"
        return _sized(head + request, 4) + TURN + _sized(b"\0\0\0\1" + response, 4)

    one, topic_id = b"\0\0\0\1", bytes(range(16))
    batch = bytes(8) + _sized(bytes(4) + b"\2" + bytes(40) + one, 4)
    old_topic, new_topic = one + b"\0\1t" + one + bytes(4), b"\2" + topic_id + b"\2" + bytes(4)
    acks, records = b"\0\1" + bytes(4), bytes([len(batch) + 1]) + batch + bytes(3)
    topics = bytes(5) + b"\1\0" + bytes(4) + b"\2\0\0\2t" + topic_id + b"\0\2" + bytes(14)
    return [
        exchange(0, 7, b"\xff\xff" + acks + old_topic + _sized(batch, 4), old_topic + bytes(30)),
        exchange(0, 13, b"\0\0" + acks + new_topic + records, b"\0" + new_topic + bytes(35)),
        exchange(1, 4, b"", bytes(4) + old_topic + bytes(22) + _sized(batch, 4)),
        exchange(1, 16, b"", bytes(11) + new_topic + bytes(31) + records),
        exchange(3, 12, b"", topics + b"\1\1\1\0" + bytes(6)),
        exchange(36, 1, b"", b"\0\x3a"),
    ]


def _mongodb_seeds():
    def message(answers, document, opcode=2013, head=bytes(5)):
        body = head + bson.encode(document)
        return struct.pack("<iiii", 16 + len(body), 1, answers, opcode) + body

    def nested(document):
        return bson.Element(3, bson.encode(document))

    error = {b"code": 14, b"codeName": "Bad", b"errmsg": "no 'a' in: b"}
    session = {b"lsid": nested({b"id": 1}), b"txnNumber": 1, b"autocommit": 0}
    tailing = {b"cursor": nested({b"nextBatch": [], b"id": 7})}
    hello = message(0, {b"isMaster": 1}, 2004, bytes(4) + b"admin.$cmd\0" + bytes(8))
    opening = [hello, message(1, {b"topologyVersion": nested({b"counter": 1})}, 1, bytes(20))]
    endings = (
        ({b"insert": "orders", **session}, {b"writeErrors": nested({b"0": nested(error)})}),
        ({b"find": "orders", b"awaitData": 1.0}, tailing),
        ({b"getMore": 7, b"collection": "orders"}, error),
    )
    return [TURN.join([*opening, message(0, sent), message(1, got)]) for sent, got in endings]


def celery_envelope(data):
    message = celery.read_list_item(data)
    assert message.task is None or message.destination
    celery.delivery_tag_of(data)


_ENVELOPE = {
    "headers": {"task": "shop.send", "id": "1", "retries": 0, "traceparent": "00-1-2-01"},
    "properties": {"delivery_info": {"exchange": "", "routing_key": "q"}, "delivery_tag": "t"},
}

TARGETS = {
    "amqp": (lambda data: read_all(Amqp, data), _amqp_seeds()),
    "kafka": (lambda data: read_all(Kafka, data), _kafka_seeds()),
    "mongodb": (lambda data: read_all(Mongodb, data), _mongodb_seeds()),
    "celery_envelope": (celery_envelope, [json.dumps(_ENVELOPE).encode()]),
}
