"""The data plane: a proxy beside each service that names, judges and records its calls."""

import sys

if "opentelemetry" not in sys.modules:
    # redis-py loads OpenTelemetry wherever that is installed, for metrics that we never turn on.
    # Hiding it for this one import saves every sidecar several megabytes.
    sys.modules["opentelemetry"] = None  # type: ignore[assignment]
    try:
        import redis.asyncio  # noqa: F401
    finally:
        del sys.modules["opentelemetry"]
