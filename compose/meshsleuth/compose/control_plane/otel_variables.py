"""Pass the user's `OTEL_*` variables on to the diagnoser's container."""

import re
from collections.abc import Mapping
from typing import Final

HOST_NAME: Final = "host.docker.internal"
_LOOPBACK = re.compile(r"^(\w+://)?(?:localhost|127\.0\.0\.1|\[::1\])(?=[:/]|$)", re.IGNORECASE)


def telemetry_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """In a container, `localhost` is the container. The user means their own machine."""
    return {
        name: _LOOPBACK.sub(rf"\1{HOST_NAME}", value) if name.endswith("_ENDPOINT") else value
        for name, value in sorted(environment.items())
        if name.startswith("OTEL_")
    }
