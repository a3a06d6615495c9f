"""Where the standard `OTEL_*` variables say that a signal should go."""

import os
from typing import Literal

from meshsleuth.common.errors import UserError

type Protocol = Literal["grpc", "http/protobuf"]


def protocol_for(signal: Literal["TRACES", "METRICS"]) -> Protocol | None:
    """Return None if the signal is not to be exported. The SDK reads the rest by itself."""
    exporters = _setting(f"{signal}_EXPORTER").split(",")
    endpoint = _setting(f"EXPORTER_OTLP_{signal}_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    wanted = "otlp" in exporters or (endpoint and exporters == [""])
    if not wanted or _setting("SDK_DISABLED") == "true":
        return None
    match _setting(f"EXPORTER_OTLP_{signal}_PROTOCOL", "EXPORTER_OTLP_PROTOCOL"):
        case "":
            return "grpc" if endpoint.rstrip("/").endswith(":4317") else "http/protobuf"
        case "grpc":
            return "grpc"
        case "http/protobuf":
            return "http/protobuf"
        case other:
            raise UserError(
                f"OTEL_EXPORTER_OTLP_PROTOCOL: we cannot export by {other!r}. "
                "Use grpc or http/protobuf."
            )


def _setting(*names: str) -> str:
    values = (os.environ.get(f"OTEL_{name}", "").replace(" ", "").lower() for name in names)
    return next(filter(None, values), "")
