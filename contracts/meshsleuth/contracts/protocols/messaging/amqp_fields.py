"""Read the fields of an AMQP 0-9-1 frame, and a message's properties."""

from typing import NamedTuple

from meshsleuth.contracts.protocols.base import UndecodableError

_FIXED_BYTES = {
    **dict.fromkeys(b"tbB", 1),
    **dict.fromkeys(b"sUu", 2),
    **dict.fromkeys(b"Iif", 4),
    **dict.fromkeys(b"lLdT", 8),
    ord("D"): 5,
    ord("V"): 0,
}
"""A table's types, as RabbitMQ has them. The others start with their length."""
_PROPERTIES = (
    *(("content_type", "s"), ("content_encoding", "s"), ("headers", "t"), ("delivery_mode", 1)),
    *(("priority", 1), ("correlation_id", "s"), ("reply_to", "s"), ("expiration", "s")),
    *(("message_id", "s"), ("timestamp", 8)),
)


class Fields:
    def __init__(self, payload: bytes, at: int = 0) -> None:
        self._payload = payload
        self._at = at

    def take(self, length: int) -> bytes:
        start, self._at = self._at, self._at + length
        if self._at > len(self._payload):
            raise UndecodableError
        return self._payload[start : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def short_string(self) -> bytes:
        return self.take(self.number(1))

    def long_string(self) -> bytes:
        return self.take(self.number(4))

    def read_table(self) -> dict[bytes, bytes]:
        """Take all that is left for a table, and leave its values as they are encoded."""
        table = {}
        while self._at < len(self._payload):
            name, size = self.short_string(), _FIXED_BYTES.get(self.number(1))
            table[name] = self.long_string() if size is None else self.take(size)
        return table


class ContentHeader(NamedTuple):
    body_bytes: int
    properties: dict[str, bytes]
    headers: dict[bytes, bytes]

    @classmethod
    def read(cls, payload: bytes) -> "ContentHeader":
        fields = Fields(payload, 4)
        body_bytes, flags = fields.number(8), fields.number(2)
        properties = {}
        for bit, (name, kind) in enumerate(_PROPERTIES):
            if not flags & 0x8000 >> bit:
                continue
            if isinstance(kind, int):
                properties[name] = fields.take(kind)
            else:
                properties[name] = fields.short_string() if kind == "s" else fields.long_string()
        return cls(body_bytes, properties, Fields(properties.get("headers", b"")).read_table())


def method_frame(channel: int, method: tuple[int, int], arguments: bytes) -> bytes:
    payload = method[0].to_bytes(2) + method[1].to_bytes(2) + arguments
    return b"\1" + channel.to_bytes(2) + len(payload).to_bytes(4) + payload + b"\xce"
