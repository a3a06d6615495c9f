"""The reasons for which an instance gets no sidecar, on any platform."""

import re
from collections.abc import Iterable
from typing import Final

HOST_NETWORK: Final = (
    "it uses the host's network, so a sidecar would take the whole machine's traffic"
)

_LOAD_GENERATOR = re.compile(r"(^|/)(locust|k6|jmeter|gatling|artillery|vegeta)($|[:@])")
_OWN_KERNEL = re.compile("runsc|gvisor|kata|krun")


def for_runtime(runtime: str | None) -> str | None:
    if _OWN_KERNEL.search(runtime or ""):
        return "its runtime gives it a kernel of its own, whose traffic a sidecar cannot take"
    return None


def for_programs(names: Iterable[str]) -> str | None:
    """Take the names of its images and commands."""
    if any(map(_LOAD_GENERATOR.search, names)):
        return "it is a load generator, whose requests count as coming from outside"
    return None
