"""The demo's services behind real sidecars, where a service's source can be swapped at once."""

import logging
import multiprocessing
import os
import time
import types
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web

from benchmarks.support import conduct
from benchmarks.support.mutators import other_value
from meshsleuth.demo.stack import CALLEES, services, shared
from tests.support.harness import eventually, free_port, listens

SOURCES = {name: Path(services.__file__).with_name(f"{name}.py").read_text() for name in CALLEES}


def _serve(name, source, port, exits, notes):
    logging.disable()
    conduct.note_calls()
    os.environ.update({f"DEMO_{to.upper()}_URL": f"http://127.0.0.1:{exits[to]}" for to in exits})
    module = types.ModuleType("__main__")
    vars(module).update(__package__=services.__name__, other_value=other_value)
    exec(source, vars(module))
    app = shared.make_app(name, module.routes)
    app.middlewares.append(conduct.noting(name, notes))
    web.run_app(app, host="127.0.0.1", port=port, print=None)


class DemoRig:
    def __init__(self, mesh, config):
        self.mesh = mesh
        self.notes = mesh.folder / "conduct.jsonl"
        self._ports = {name: free_port() for name in CALLEES}
        self._doors, self._exits, self._services = {}, {}, []
        while waiting := [name for name in CALLEES if name not in self._doors]:
            name = next(name for name in waiting if set(CALLEES[name]) <= set(self._doors))
            callees = {callee: self._doors[callee] for callee in CALLEES[name]}
            started = mesh.add_sidecar(name, self._ports[name], callees, config=config)
            self._doors[name], self._exits[name] = started
        self.door = self._doors["web"]
        mesh.wait_until_ready()

    def start(self, **changed_sources):
        """Start every service afresh, so that no state is left from the last run."""
        self.stop()
        for name, source in (SOURCES | changed_sources).items():
            arguments = (name, source, self._ports[name], self._exits[name], self.notes)
            process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
            process.start()
            self._services.append(process)
        eventually(lambda: all(map(listens, self._ports.values())))

    def stop(self):
        for process in self._services:
            process.kill()
            process.join()
        self._services.clear()

    def ranking(self, start_s, end_s, **query):
        bounds = {"start": moment(start_s), "end": moment(end_s)}
        return self.mesh.get(f"ranking?{urlencode(bounds | {'by': 'service'} | query)}")


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def next_second():
    """Windows are whole seconds, so a run begins and ends on one."""
    time.sleep(1.02 - time.time() % 1)
    return int(time.time())
