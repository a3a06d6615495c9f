"""The list of protocols."""

from pkgutil import resolve_name
from typing import Final

from meshsleuth.contracts.protocols.base import Decoder, WireProtocol

_CLASSES = (
    "meshsleuth.contracts.protocols.http:Http",
    "meshsleuth.contracts.protocols.grpc:Grpc",
    "meshsleuth.contracts.protocols.sql.postgres:Postgres",
    "meshsleuth.contracts.protocols.sql.mysql:Mysql",
    "meshsleuth.contracts.protocols.redis.decoder:Redis",
    "meshsleuth.contracts.protocols.mongodb.decoder:Mongodb",
    "meshsleuth.contracts.protocols.messaging.amqp:Amqp",
    "meshsleuth.contracts.protocols.messaging.kafka:Kafka",
    "meshsleuth.contracts.protocols.fastcgi:FastCgi",
    "meshsleuth.contracts.protocols.tcp:ByteRelay",
)

PROTOCOLS: Final[dict[str, type[WireProtocol]]] = {
    protocol.name: protocol for protocol in map(resolve_name, _CLASSES)
}
DECODERS: Final = tuple(one for one in PROTOCOLS.values() if issubclass(one, Decoder))
