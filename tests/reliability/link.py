"""A TCP link that a test can cut."""

import select
import socket
from contextlib import suppress

from tests.support.servers import RawServer


class Link(RawServer):
    """While it is cut, bytes vanish. So a command may have been carried out with no reply."""

    def __init__(self, port, rewrite=lambda data: data):
        self._target = port
        self._rewrite = rewrite
        self._generation = 0
        self._is_cut = False
        super().__init__(self._carry)

    def cut(self):
        self._is_cut = True

    def mend(self):
        self._generation += 1
        self._is_cut = False

    def _carry(self, near):
        born = self._generation
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            while True:
                ready = select.select([near, far], [], [], 0.1)[0]
                for source in ready:
                    if not (data := source.recv(2**16)):
                        return
                    is_cut = self._is_cut
                    if born != self._generation:
                        return
                    if not is_cut:
                        (far if source is near else near).sendall(self._rewrite(data))
