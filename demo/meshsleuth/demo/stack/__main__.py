"""Run one service: `python -m stack NAME`."""

import importlib
import os
import sys

from aiohttp import web

from . import bugs, kit

name = sys.argv[1]
service = importlib.import_module(f".{name}", __package__)
bugs.plant(os.environ.get("DEMO_FAULT", "none"), name, service)
web.run_app(
    kit.make_app(name, service.routes),
    host=os.environ.get("DEMO_HOST", "0.0.0.0"),
    port=int(os.environ.get("DEMO_PORT", kit.DEFAULT_PORT)),
    access_log=None,
    shutdown_timeout=1,
)
