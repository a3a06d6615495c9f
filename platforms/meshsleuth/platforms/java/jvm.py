"""Find an image's JVM and run it, with no shell and no network."""

import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from docker import APIClient
from docker.errors import APIError
from docker.types import LogConfig
from requests import RequestException

from meshsleuth.platforms.engine.image import archive
from meshsleuth.platforms.interrupts import deferred_interrupts

_TIMEOUT_S = 60
_VERSION = re.compile(r'^\S+ version "(?:1\.)?(\d+)', re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    status: int | None
    """None if it did not end in time."""
    output: str

    @property
    def summary(self) -> str:
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        said = " / ".join([line for line in lines if not line.startswith("Picked up ")][:4])
        return said if self.status is not None else f"no end after {_TIMEOUT_S} s: {said}"


@dataclass(frozen=True)
class Jvm:
    program: str
    release: int


class JvmError(Exception):
    """The image has a `java` that does not start."""


def find_jvm(api: APIClient, image: str) -> Jvm | None:
    for program in _candidates(api, image):
        try:
            outcome = run(api, image, [program, "-version"])
        except APIError as error:
            if re.search("executable file not found|no such file", str(error.explanation)):
                continue
            raise JvmError(error.explanation) from None
        if outcome.status != 0 or not (version := _VERSION.search(outcome.output)):
            raise JvmError(outcome.summary)
        return Jvm(program, int(version[1]))
    return None


def run(
    api: APIClient,
    image: str,
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> Outcome:
    with scratch_container(
        api,
        image,
        entrypoint=list(command),
        environment=dict(environment or {}),
        healthcheck={"test": ["NONE"]},
        # The engine's default log driver may be one that cannot be read back.
        host_config=api.create_host_config(
            network_mode="none", log_config=LogConfig(type="json-file")
        ),
    ) as container:
        if files:
            api.put_archive(container, "/", archive(files))
        api.start(container)
        try:
            status = api.wait(container, timeout=_TIMEOUT_S)["StatusCode"]
        except RequestException:
            status = None
        return Outcome(status, api.logs(container).decode(errors="replace"))


@contextmanager
def scratch_container(api: APIClient, image: str, **options: Any) -> Iterator[str]:
    with ExitStack() as cleanup:
        with deferred_interrupts():
            container = api.create_container(image, use_config_proxy=False, **options)["Id"]
            cleanup.callback(api.remove_container, container, v=True, force=True)
        yield container


def _candidates(api: APIClient, image: str) -> Iterator[str]:
    config = api.inspect_image(image)["Config"]
    started = [*(config.get("Entrypoint") or ()), *(config.get("Cmd") or ())]
    yield from (word for word in started[:1] if word.endswith("/java"))
    yield "java"
    for variable in config.get("Env") or ():
        name, _, home = variable.partition("=")
        if name in ("JAVA_HOME", "JRE_HOME"):
            yield f"{home}/bin/java"
    # Last, since it reads the whole image: a server may bring a JVM that only its script knows.
    with scratch_container(api, image, command=["-"]) as container, tempfile.TemporaryFile() as tar:
        tar.writelines(api.export(container))
        tar.seek(0)
        with tarfile.open(fileobj=tar) as opened:
            paths = [f"/{entry.name}" for entry in opened if not entry.isdir()]
    yield from (path for path in paths if path.endswith("/bin/java"))
