"""Inject, read and clear faults."""

import difflib
from typing import Literal

from aiohttp import web
from pydantic import Field

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Input, Page, Route
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.routes.services import results_by_service
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import DEFAULT_WINDOW, WindowQuery
from meshsleuth.diagnoser.control.fault_specs import (
    HTTP_ONLY,
    Fault,
    FaultSpec,
    refuse_if_it_hits_none,
)
from meshsleuth.diagnoser.control.faults import FaultControl, UnconfirmedError
from meshsleuth.diagnoser.control.injection_points import choose_point, read_points

CONTROL = web.AppKey("fault_control", FaultControl)


class FaultsQuery(Input):
    state: Literal["active", "all"] = "active"


class InjectionQuery(Input):
    dry_run: bool = Field(False, description="Check the fault, and leave the stack alone.")


async def get_faults(request: web.Request, query: FaultsQuery) -> Page[Fault]:
    """List faults, newest first."""
    faults = await request.app[CONTROL].read_all()
    return Page[Fault](items=[fault for fault in faults if query.state in ("all", fault.state)])


async def post_fault(request: web.Request, query: InjectionQuery, spec: FaultSpec) -> Fault:
    """Inject a fault. The reply comes once every sidecar concerned has confirmed it."""
    if refusal := await store.write_refusal(request.app[REDIS]):
        raise ProblemError(503, refusal)
    try:
        warning = await (_aim_at_point if spec.point else _doubt)(request, spec)
        return await request.app[CONTROL].create(spec, warning, dry_run=query.dry_run)
    except UnconfirmedError as error:
        raise ProblemError(504, str(error)) from None
    except UserError as error:
        raise ProblemError(422, str(error)) from None


async def _aim_at_point(request: web.Request, spec: FaultSpec) -> str | None:
    listing = await read_points(request.app[REDIS], spec.service)
    point = choose_point({point.name: point for point in listing.points}, spec.point or "")
    if point is None:
        return f"{spec.service} has not loaded this point yet. `meshsleuth points` lists them."
    if point.problem and spec.kind == "exception":
        raise UserError(f"point: {point.problem}. Choose another.")
    spec.point = point.name
    return None if point.reached else "No call has reached this point yet."


async def _doubt(request: web.Request, spec: FaultSpec) -> str | None:
    """An unknown operation may be a typing error, or may just not have been called yet."""
    if spec.operation is None:
        if spec.kind in HTTP_ONLY:
            seen = await _operations(request, spec.service, DEFAULT_WINDOW)
            refuse_if_it_hits_none(spec, seen or await _operations(request, spec.service, "1d"))
        return None
    seen = await _operations(request, spec.service, DEFAULT_WINDOW)
    if spec.operation in seen:
        return None
    nearest = difflib.get_close_matches(spec.operation, seen, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"{spec.service} has had no call of {spec.operation!r} lately.{hint}"


async def _operations(request: web.Request, service: str, window: str) -> list[str]:
    return list(results_by_service((await WindowQuery(window=window).read(request)).tally)[service])


async def delete_faults(request: web.Request) -> Page[Fault]:
    """Clear every fault."""
    control = request.app[CONTROL]
    # A spent `hang` or `throttle` may still hold its calls.
    faults = [fault for fault in await control.read_all() if fault.state in ("active", "spent")]
    return Page[Fault](items=[f for f in await control.clear(faults) if f.state == "cleared"])


async def get_fault(request: web.Request) -> Fault:
    """Give one fault with the number of calls that it hit, also after it has ended."""
    if fault := await request.app[CONTROL].read(request.match_info["id"]):
        return fault
    raise ProblemError(404, "There is no such fault. `meshsleuth faults --all` lists them.")


async def delete_fault(request: web.Request) -> Fault:
    """Clear one fault."""
    return (await request.app[CONTROL].clear([await get_fault(request)]))[0]


ROUTES = [
    Route("GET", "/api/v1/faults", get_faults, Page[Fault], FaultsQuery),
    Route("POST", "/api/v1/faults", post_fault, Fault, InjectionQuery, body=FaultSpec, status=201),
    Route("DELETE", "/api/v1/faults", delete_faults, Page[Fault]),
    Route("GET", "/api/v1/faults/{id}", get_fault, Fault),
    Route("DELETE", "/api/v1/faults/{id}", delete_fault, Fault),
]
