"""A stand-in for Redis, for a demo on a machine that has none: `python -m ... PORT`."""

import select
import sys
from typing import Any

from fakeredis import TcpFakeServer


class _PatientWriter:
    """fakeredis writes to a non-blocking socket, and drops a reply that does not fit at once."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            select.select([], [self._connection], [])
            rest = rest[self._connection.send(rest) :]

    def flush(self) -> None:
        pass


class _Server(TcpFakeServer):
    request_queue_size = 256

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port))
        stock: Any = self.RequestHandlerClass

        class Handler(stock):  # type: ignore[misc]
            disable_nagle_algorithm = True

            def setup(self) -> None:
                super().setup()
                self.writer.writer = _PatientWriter(self.connection)

        self.RequestHandlerClass = Handler


if __name__ == "__main__":
    _Server(int(sys.argv[1])).serve_forever()
