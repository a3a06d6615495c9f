"""The two checks of an augmented base: a small program works, and then fails on demand."""

import zipfile
from dataclasses import dataclass

from docker import APIClient

from meshsleuth.platforms.java.jvm import Jvm, run
from meshsleuth.platforms.java.recipes import SHIPPED_JAR

_FOLDER = "meshsleuth-check"
_EXCEPTION = "java.io.IOException"
_CLASS_VERSION_OF_RELEASE_0 = 44
# All are given, with the prefix that wins, since the image may set some of its own.
_OPTIONS = {
    "FILTER": "Download",
    "EFILTER": _EXCEPTION,
    "RATE": "1",
    "MODE": "throw_e",
    "INJECTPOSITION": "0",
    "COUNTDOWN": "1",
}


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    output: str


def verify(api: APIClient, image: str, jvm: Jvm) -> list[Check]:
    files = {f"{_FOLDER}/Download.class": small_program(jvm.release)}
    command = [jvm.program, "-cp", f"/{_FOLDER}", "Download"]

    def check(name: str, injection: str, status: int, expected: str) -> Check:
        options = _OPTIONS | {"DEFAULTMODE": injection}
        environment = {f"MESHSLEUTH_{option}": value for option, value in options.items()}
        outcome = run(api, image, command, environment, files)
        return Check(name, outcome.status == status and expected in outcome.output, outcome.summary)

    return [
        check("works with injection off", "off", 0, "downloaded 42"),
        check("fails with injection on", "on", 1, f"{_EXCEPTION}: injected by meshsleuth"),
    ]


def small_program(release: int) -> bytes:
    """Marked as compiled for this JVM: an agent may weave old classes and miss the newest."""
    with zipfile.ZipFile(SHIPPED_JAR) as jar:
        compiled = jar.read("check/Download.class")
    return compiled[:6] + (release + _CLASS_VERSION_OF_RELEASE_0).to_bytes(2) + compiled[8:]
