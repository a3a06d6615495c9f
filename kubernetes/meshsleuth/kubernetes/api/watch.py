"""Keep a copy of one kind of object up to date."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.kubernetes.api.cluster import Cluster, Object, path_of

logger = logging.getLogger(__name__)

_RENEW_S = 240
"""Load balancers drop a connection that is silent for longer, without a word."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1, 30
"""Each node lists anew after a failure, which must not keep a struggling API server down."""
_SHORTEST_WATCH_S = 1
"""One that ends sooner has failed, as behind a proxy that takes no streams."""

type OnChange = Callable[[Object | None, Object | None], None]
"""Takes an object as it was and as it is. A new one was None, and a deleted one is."""


class Watch:
    def __init__(
        self, cluster: Cluster, kind: str, namespace: str, on_change: OnChange, **selectors: str
    ) -> None:
        """A thread listens. `items` changes, and `on_change` is called, on the event loop."""
        self.items: dict[str, Object] = {}
        """By uid."""
        self.is_filled = asyncio.Event()
        self._cluster = cluster
        self._kind = kind
        self._path = path_of(kind, namespace)
        self._selectors = selectors
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        with suppress(RuntimeError):  # The event loop has closed.
            while True:
                started = time.monotonic()
                try:
                    listing = self._cluster.call("GET", self._path, **self._selectors)
                    self._loop.call_soon_threadsafe(self._replace, listing["items"] or [])
                    version = listing["metadata"]["resourceVersion"]
                    while version:
                        version = self._follow(version)
                except UserError as error:
                    logger.warning("Cannot follow %s. %s", self._path, error)
                if time.monotonic() - started > _LONGEST_PAUSE_S:
                    pause_s = _FIRST_PAUSE_S
                time.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _follow(self, version: str) -> str | None:
        """Return the version to go on from, or None if we must list anew."""
        started = time.monotonic()
        query = {"watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": _RENEW_S}
        with self._cluster.stream(
            self._path, _RENEW_S + 10, resourceVersion=version, **query, **self._selectors
        ) as lines:
            for event in map(msgspec.json.decode, lines):
                if event["type"] == "ERROR":
                    return None
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    take = self._remove if event["type"] == "DELETED" else self._put
                    self._loop.call_soon_threadsafe(take, event["object"])
        return version if time.monotonic() - started > _SHORTEST_WATCH_S else None

    def _replace(self, items: list[Object]) -> None:
        for gone in set(self.items) - {item["metadata"]["uid"] for item in items}:
            self._remove(self.items[gone])
        for item in items:
            self._put(item)
        self.is_filled.set()

    def _put(self, item: Object) -> None:
        item["kind"] = self._kind
        item["metadata"].pop("managedFields", None)
        if (old := self.items.get(item["metadata"]["uid"])) != item:
            self.items[item["metadata"]["uid"]] = item
            self._on_change(old, item)

    def _remove(self, item: Object) -> None:
        if item["metadata"]["uid"] in self.items:
            self._put(item)  # Its last state may be news.
            self._on_change(self.items.pop(item["metadata"]["uid"]), None)
