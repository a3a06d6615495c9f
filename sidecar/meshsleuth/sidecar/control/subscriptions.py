"""Listen on Redis's channels: for changes, cleared faults, inquiries and what was logged."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.contracts.injection_points import ANSWER_KEPT_S, Inquiry
from meshsleuth.contracts.logs.excerpts import Excerpt
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.control.redis_link import RETRY_S, RedisLink
from meshsleuth.sidecar.faults.active_rules import Faults
from meshsleuth.sidecar.java.jvms import Jvms

_decode_logged = msgspec.msgpack.Decoder(Report | Excerpt).decode


@dataclass(frozen=True)
class Subscriptions:
    link: RedisLink
    own: Heartbeat
    faults: Faults
    jvms: Jvms
    on_change: Callable[[], None]
    """Only a short cut: the heartbeat finds every change within a second anyway."""
    on_logged: Callable[[Report | Excerpt], None]
    """Takes a `Report` or an `Excerpt`."""

    async def keep_listening(self) -> None:
        logged = keys.logged_exceptions(self.own.instance)
        while True:
            with suppress(*store.STORE_ERRORS):
                async with self.link.redis.pubsub() as channel:
                    await channel.subscribe(keys.CHANGES, keys.CLEARED, keys.INQUIRIES, logged)
                    while True:
                        if message := await channel.get_message(timeout=60):
                            await self._handle(message)
            await asyncio.sleep(RETRY_S)

    async def _handle(self, message: dict[str, Any]) -> None:
        if message["type"] != "message" or message["channel"] == keys.CHANGES.encode():
            self.on_change()
        elif message["channel"] == keys.CLEARED.encode():
            self.faults.clear(message["data"].decode())
            await self.jvms.confirm_rules()
        elif message["channel"] == keys.INQUIRIES.encode():
            await self._list_points(msgspec.msgpack.decode(message["data"], type=Inquiry))
        else:
            self.on_logged(_decode_logged(message["data"]))

    async def _list_points(self, inquiry: Inquiry) -> None:
        if inquiry.service == self.own.service and (found := await self.jvms.listing()):
            key = keys.listings(inquiry.token)
            pipeline = self.link.redis.pipeline(transaction=False)
            pipeline.hset(key, mapping={self.own.instance: msgspec.msgpack.encode(found)})
            pipeline.expire(key, ANSWER_KEPT_S)
            await pipeline.execute()
