"""Kafka's errors: which of them fail a call, and those that `abort` sends."""

from typing import Final

from meshsleuth.contracts.protocols.parts import ErrorName, Exchange

CODES: Final[dict[ErrorName, int]] = {"unavailable": 19, "timeout": 7}
_NAMES = {
    -1: "UNKNOWN_SERVER_ERROR",
    2: "CORRUPT_MESSAGE",
    3: "UNKNOWN_TOPIC_OR_PARTITION",
    5: "LEADER_NOT_AVAILABLE",
    7: "REQUEST_TIMED_OUT",
    10: "MESSAGE_TOO_LARGE",
    17: "INVALID_TOPIC_EXCEPTION",
    18: "RECORD_LIST_TOO_LARGE",
    19: "NOT_ENOUGH_REPLICAS",
    20: "NOT_ENOUGH_REPLICAS_AFTER_APPEND",
    29: "TOPIC_AUTHORIZATION_FAILED",
    45: "OUT_OF_ORDER_SEQUENCE_NUMBER",
    47: "INVALID_PRODUCER_EPOCH",
    56: "KAFKA_STORAGE_ERROR",
    58: "SASL_AUTHENTICATION_FAILED",
    87: "INVALID_RECORD",
    100: "UNKNOWN_TOPIC_ID",
}
_HANDLED_BY_CLIENTS = frozenset({1, 6, 9, 46, 70, 71, 74, 75, 78, 106})
"""An expired offset, a partition that has moved, a duplicate, and stale sessions or epochs."""


def judge(exchange: Exchange, code: int) -> None:
    if code and not exchange.failure:
        exchange.error_code = str(code)
        if code not in _HANDLED_BY_CLIENTS:
            exchange.failure = f"{code} {_NAMES.get(code, 'error')}"
