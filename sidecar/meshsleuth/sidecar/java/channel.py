"""Talk to our agent in a JVM, through two files that it holds open and has deleted.

Only a process that may debug the JVM can open them, so nothing on a network can. The reader opens
them for us. The format is described in the agent's `Channel.java`.
"""

import asyncio
import os
import secrets
import struct
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress

_REPLY_TIMEOUT_S = 2.0
_POLL_S = 0.03
_HEAD = struct.Struct(">II")
_MOST_REPLY_BYTES = 2**27

type Line = list[str]


class Channel:
    def __init__(self, requests: int, replies: int) -> None:
        self._requests = os.fdopen(requests, "wb", buffering=0)
        self._replies = os.fdopen(replies, "rb", buffering=0)

    def close(self) -> None:
        self._requests.close()
        self._replies.close()

    def last_reply(self) -> list[Line]:
        """Return what the agent last told a sidecar, which may have been an earlier one."""
        with suppress(OSError):
            return self._reply(b"reply\t") or []
        return []

    async def ask(self, lines: Sequence[Sequence[object]]) -> list[Line] | None:
        """Return the reply, or None if the JVM is frozen or gone."""
        token = secrets.token_hex(8)
        text = "\n".join("\t".join(map(str, line)) for line in (("request", token), *lines))
        body, give_up = text.encode(), time.monotonic() + _REPLY_TIMEOUT_S
        # A ValueError means that the channel was closed while we waited.
        with suppress(OSError, ValueError):
            os.pwrite(self._requests.fileno(), _HEAD.pack(len(body), zlib.crc32(body)) + body, 0)
            while time.monotonic() < give_up:
                await asyncio.sleep(_POLL_S)
                if reply := self._reply(f"reply\t{token}\n".encode()):
                    return reply
        return None

    def _reply(self, start: bytes) -> list[Line] | None:
        head = os.pread(self._replies.fileno(), _HEAD.size + len(start), 0)
        if head[_HEAD.size :] != start:
            return None
        length, checksum = _HEAD.unpack_from(head)
        body = os.pread(self._replies.fileno(), min(length, _MOST_REPLY_BYTES), _HEAD.size)
        if zlib.crc32(body) != checksum:
            return None
        return [line.split("\t") for line in body.decode(errors="replace").split("\n")]
