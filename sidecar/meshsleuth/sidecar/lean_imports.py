"""Keep out what our libraries import and a sidecar never uses.

A stack has a sidecar for each container, and a new container waits for its sidecar. So each
megabyte and each tenth of a second here is paid many times.
"""

import importlib.util
import sys


def import_leanly() -> None:
    # `mitmproxy.master` needs one addon, but their package imports all, and with them Flask.
    # With the package's own code left out, each addon can still be imported by itself.
    _register("mitmproxy.addons", run_on_first_use=False)
    # This one brings in every stock layer, QUIC too, which only users' addons need.
    _register("mitmproxy.eventsequence", run_on_first_use=True)
    # redis-py loads OpenTelemetry wherever that is installed, for metrics that we never turn on.
    if "opentelemetry" not in sys.modules:
        sys.modules["opentelemetry"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("redis.asyncio")
        finally:
            del sys.modules["opentelemetry"]


def _register(name: str, *, run_on_first_use: bool) -> None:
    if name in sys.modules:
        return
    spec = importlib.util.find_spec(name)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)
    if run_on_first_use:
        importlib.util.LazyLoader(spec.loader).exec_module(module)
