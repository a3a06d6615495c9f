"""Inject, read and clear faults."""

from typing import Literal

from aiohttp import web
from pydantic import Field

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.models import Input, Page
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.faults.spec import Fault, FaultSpec
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.lookups import find_fault
from meshsleuth.diagnoser.api.state import FAULT_CONTROL, REDIS
from meshsleuth.diagnoser.control.fault_checks import check_fault
from meshsleuth.diagnoser.control.faults import UnconfirmedError, WithdrawnError


class FaultsQuery(Input):
    state: Literal["active", "all"] = "active"
    label: str | None = Field(None, description="Only those with this label.")


class InjectionQuery(Input):
    dry_run: bool = Field(False, description="Check the fault, and leave the stack alone.")


async def get_faults(request: web.Request, query: FaultsQuery) -> Page[Fault]:
    """List faults, newest first."""
    faults = await request.app[FAULT_CONTROL].read_all()
    faults = [fault for fault in faults if query.label in (None, fault.label)]
    return Page[Fault](items=[fault for fault in faults if query.state in ("all", fault.state)])


async def post_fault(request: web.Request, query: InjectionQuery, spec: FaultSpec) -> Fault:
    """Inject a fault. The reply comes once every sidecar concerned has confirmed it."""
    if refusal := await store.write_refusal(request.app[REDIS]):
        raise ProblemError(503, refusal)
    try:
        warning = await check_fault(request.app[REDIS], spec)
        return await request.app[FAULT_CONTROL].create(spec, warning, dry_run=query.dry_run)
    except UnconfirmedError as error:
        raise ProblemError(504, str(error)) from None
    except WithdrawnError as error:
        raise ProblemError(409, str(error)) from None
    except UserError as error:
        raise ProblemError.of(422, error) from None


async def delete_faults(request: web.Request) -> Page[Fault]:
    """Clear every fault."""
    control = request.app[FAULT_CONTROL]
    # A spent `hang` or `throttle` may still hold its calls.
    faults = [fault for fault in await control.read_all() if fault.state in ("active", "spent")]
    return Page[Fault](items=[f for f in await control.clear(faults) if f.state == "cleared"])


async def get_fault(request: web.Request) -> Fault:
    """Give one fault with the number of calls that it hit, also after it has ended."""
    return await find_fault(request.app[FAULT_CONTROL], request.match_info["id"])


async def delete_fault(request: web.Request) -> Fault:
    """Clear one fault."""
    control = request.app[FAULT_CONTROL]
    return (await control.clear([await find_fault(control, request.match_info["id"])]))[0]


ROUTES = [
    Route("GET", "/api/v1/faults", get_faults, Page[Fault], FaultsQuery),
    Route("POST", "/api/v1/faults", post_fault, Fault, InjectionQuery, body=FaultSpec, status=201),
    Route("DELETE", "/api/v1/faults", delete_faults, Page[Fault]),
    Route("GET", "/api/v1/faults/{id}", get_fault, Fault),
    Route("DELETE", "/api/v1/faults/{id}", delete_fault, Fault),
]
