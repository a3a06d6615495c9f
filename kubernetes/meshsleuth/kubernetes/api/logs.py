"""Read a container's log through the API server."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from meshsleuth.kubernetes.api.cluster import Cluster, Object, path_of
from meshsleuth.platforms.base import MAX_LOG_BYTES
from meshsleuth.platforms.log_lines import timed_lines

_CHUNK_BYTES = 2**16
_TIMEOUT_S = 60


@contextmanager
def log_of(
    cluster: Cluster,
    pod: Object,
    container: str,
    *,
    since_s: float | None = None,
    tail: int | None = None,
    follow: bool = False,
) -> Iterator[Iterator[bytes]]:
    """Give its stamped lines. A long one comes in pieces."""
    path = f"{path_of('Pod', pod['metadata']['namespace'], pod['metadata']['name'])}/log"
    since = since_s and f"{datetime.fromtimestamp(since_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
    query = {"container": container, "timestamps": 1, "sinceTime": since, "tailLines": tail}
    with cluster.stream(path, None if follow else _TIMEOUT_S, follow=int(follow), **query) as log:
        yield (line for chunk in log.stream(_CHUNK_BYTES) for line in chunk.splitlines(True))


def text_between(
    cluster: Cluster, pod: Object, container: str, since: datetime, until: datetime
) -> str:
    """The API takes only a start, and stamps each line in its node's time zone. We give UTC."""
    first_s, last_s, kept = since.timestamp(), until.timestamp(), bytearray()
    with log_of(cluster, pod, container, since_s=first_s) as pieces:
        for at_s, text in timed_lines(pieces):
            if first_s <= at_s <= last_s:
                kept += f"{datetime.fromtimestamp(at_s, UTC):%Y-%m-%dT%H:%M:%S.%fZ} {text}".encode()
                del kept[:-MAX_LOG_BYTES]
    return kept.decode(errors="replace")
