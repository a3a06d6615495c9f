"""Run one service: `python -m stack NAME`."""

import importlib
import os
import sys

from aiohttp import web

from . import bugs, database, leaks, shared

name = sys.argv[1]
service = importlib.import_module(f".services.{name}", __package__)
bugs.plant(os.environ.get("DEMO_FAULT", "none"), name, service)
app = shared.make_app(name, service.routes)
if name == "orders" and (url := os.environ.get("DEMO_DATABASE_URL")):
    database.attach(app, url)
if name == "config":
    leaks.plant(os.environ.get("DEMO_LEAK", "none"), app)
web.run_app(
    app,
    host=os.environ.get("DEMO_HOST", "0.0.0.0"),
    port=int(os.environ.get("DEMO_PORT", shared.DEFAULT_PORT)),
    access_log=None,
    shutdown_timeout=1,
)
