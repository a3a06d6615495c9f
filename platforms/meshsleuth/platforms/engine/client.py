"""The Docker engine, with its errors as messages."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import docker
from docker.errors import APIError, DockerException
from requests import RequestException

from meshsleuth.common.errors import UserError, root_cause
from meshsleuth.platforms.engine.credentials import tolerate_failing_helpers

ENGINE_ERRORS = (DockerException, RequestException)


@contextmanager
def docker_engine() -> Iterator[docker.APIClient]:
    """Connect as the `docker` command would: by DOCKER_HOST, or else by the current context."""
    try:
        client = docker.from_env(max_pool_size=64)
    except (*ENGINE_ERRORS, OSError) as error:
        fix = "Start it, or check DOCKER_HOST and `docker context ls`."
        if "Permission" in str(error):
            fix = "Add your user to the docker group, and log in again."
        raise UserError(f"Cannot reach the Docker engine ({root_cause(error)}). {fix}") from None
    tolerate_failing_helpers(client.api)
    try:
        with closing(client):
            yield client.api
    except APIError as error:
        raise UserError(f"Docker refused: {error.explanation}. Try `meshsleuth doctor`.") from None
    except ENGINE_ERRORS as error:
        raise UserError(
            f"Lost the Docker engine ({root_cause(error)}). Check that it runs."
        ) from None


@contextmanager
def closing_stream(stream: Any) -> Iterator[Iterator[bytes]]:
    """The SDK's own `close` leaves the response open, and Python 3.13 logs that as an error."""
    with closing(stream._response):
        yield stream
