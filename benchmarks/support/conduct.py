"""What the demo's services did, as they note it themselves. meshsleuth has no part in this.

It tells the mutants that change a status, a response's shape or the calls from those that change
only a value.
"""

import json
import re
from contextvars import ContextVar

from aiohttp import web

from meshsleuth.demo.stack import shared

_calls = ContextVar("calls")


def shape_of(value):
    if isinstance(value, dict):
        return sorted([re.sub(r"\d+", "", key), shape_of(one)] for key, one in value.items())
    if isinstance(value, list):
        return [shape_of(value[0])] if value else []
    return type(value).__name__


def note_calls():
    """Do this in the service's process, before its source imports `call`."""
    real = shared.call

    async def call(service, path, body=None):
        _calls.get().append(f"{service} /{path.split('/')[1]}")
        return await real(service, path, body)

    shared.call = call


def noting(service, file):
    @web.middleware
    async def note(request, handler):
        _calls.set(calls := [])
        status, shape = 500, None
        try:
            response = await handler(request)
            status, shape = response.status, shape_of(json.loads(response.body))
            return response
        except web.HTTPException as refusal:
            status = refusal.status
            raise
        finally:
            with file.open("a") as log:
                print(json.dumps([service, status, shape, sorted(calls)]), file=log)

    return note


def take_notes(file):
    """Return each service's notes since the last time."""
    notes = {}
    for line in sorted(file.read_text().splitlines()) if file.exists() else ():
        notes.setdefault(json.loads(line)[0], []).append(line)
    file.unlink(missing_ok=True)
    return notes
