"""Read a container's log from Docker."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from docker import APIClient
from docker.errors import DockerException, NotFound

from meshsleuth.compose.attacher import inventory
from meshsleuth.compose.attacher.inventory import Inspection
from meshsleuth.platforms.attacher.logs.log_stream import LogGoneError, UnreadableLogError
from meshsleuth.platforms.attacher.logs.log_watch import LogSource
from meshsleuth.platforms.engine.client import closing_stream


def log_source(api: APIClient, info: Inspection) -> LogSource:
    state = info["State"]
    return LogSource(
        key=info["Id"],
        service=inventory.service_of(info),
        instance=inventory.name_of(info["Name"]),
        sidecar=info["Id"],
        run=None if state["Status"] == "created" else (state["StartedAt"], state["FinishedAt"]),
        follow=partial(_follow, api, info["Id"]),
    )


@contextmanager
def _follow(api: APIClient, container: str, since_s: float, tail: int) -> Iterator[Iterator[bytes]]:
    try:
        stream = api.logs(
            container, stream=True, follow=True, timestamps=True, since=since_s, tail=tail
        )
        with closing_stream(stream):
            yield stream
    except NotFound:
        raise LogGoneError from None
    except DockerException as error:
        # Its logging driver keeps nothing to read, or the container is being removed.
        raise UnreadableLogError(error) from None
