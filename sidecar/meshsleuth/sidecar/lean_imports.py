"""Keep out what our libraries import and a sidecar never uses.

A stack has a sidecar for each container, and a new container waits for its sidecar. So each
megabyte and each tenth of a second here is paid many times.
"""

import importlib.util
import sys


def import_leanly() -> None:
    # `mitmproxy.master` needs one addon, but their package imports all, and with them Flask.
    # With the package's own code left out, each addon can still be imported by itself.
    if "mitmproxy.addons" not in sys.modules:
        spec = importlib.util.find_spec("mitmproxy.addons")
        assert spec
        package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.modules["mitmproxy"].addons = package  # type: ignore[attr-defined]
    # redis-py loads OpenTelemetry wherever that is installed, for metrics that we never turn on.
    if "opentelemetry" not in sys.modules:
        sys.modules["opentelemetry"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("redis.asyncio")
        finally:
            del sys.modules["opentelemetry"]
