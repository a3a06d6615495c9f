"""Keep many faults in force for as long as their owner lives."""

from aiohttp import web

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.models import Page
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.fault_groups import FaultGroup
from meshsleuth.contracts.faults.spec import MAX_LABEL_LENGTH, Fault
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.state import FAULT_CONTROL, REDIS
from meshsleuth.diagnoser.control.faults import UnconfirmedError, WithdrawnError


async def put_fault_group(request: web.Request, group: FaultGroup) -> Page[Fault]:
    """Renew, add and remove the faults with this label in one step. The added ones come last."""
    label = _label_of(request)
    if refusal := await store.write_refusal(request.app[REDIS]):
        raise ProblemError(503, refusal)
    try:
        return Page[Fault](items=await request.app[FAULT_CONTROL].replace_group(label, group))
    except UnconfirmedError as error:
        raise ProblemError(504, str(error)) from None
    except WithdrawnError as error:
        raise ProblemError(409, str(error)) from None
    except UserError as error:
        raise ProblemError.of(422, error) from None


async def delete_fault_group(request: web.Request) -> Page[Fault]:
    """Clear the faults with this label, and for an hour let no other start with it."""
    return Page[Fault](items=await request.app[FAULT_CONTROL].withdraw(_label_of(request)))


def _label_of(request: web.Request) -> str:
    if len(label := request.match_info["id"]) > MAX_LABEL_LENGTH:
        raise ProblemError(400, f"id: a label has at most {MAX_LABEL_LENGTH} characters.")
    return label


ROUTES = [
    Route("PUT", "/api/v1/fault-groups/{id}", put_fault_group, Page[Fault], body=FaultGroup),
    Route("DELETE", "/api/v1/fault-groups/{id}", delete_fault_group, Page[Fault]),
]
