"""What a sidecar says about itself, once a second."""

from typing import Final

import msgspec

INTERVAL_S: Final = 1.0
SILENT_AFTER_S: Final = 5.0


class Heartbeat(msgspec.Struct):
    instance: str
    """The same after a restart, so that the new process replaces the old one."""
    service: str
    listens: list[str]
    upstreams: list[str]
    """The application's own addresses. A call sent straight there meets no sidecar."""
    callees: list[str]
    joined: int = 0
    """The first version that included this sidecar."""
    version: int = 0
    """The version that it acts on. This is how a rule is confirmed."""
    calls: int = 0
    queued_records: int = 0
    dropped_records: int = 0
    unparsed_connections: int = 0

    def may_call(self, service: str) -> bool:
        return service in self.callees


decode_heartbeat = msgspec.json.Decoder(Heartbeat).decode
