"""Do the work of a request beside the event loop, since it reads files and runs programs."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from meshsleuth.campaigns.plans.preparation import StackLocation
from meshsleuth.campaigns.storage.archive import BusyError
from meshsleuth.campaigns.storage.json_store import NotFoundError
from meshsleuth.common.errors import UserError
from meshsleuth.common.web.problems import ProblemError

STACK_LOCATION = web.AppKey("stack_location", StackLocation)
_STATUSES: dict[type[UserError], int] = {NotFoundError: 404, BusyError: 409}


async def in_thread[Result](work: Callable[[], Result]) -> Result:
    try:
        return await asyncio.to_thread(work)
    except UserError as error:
        raise ProblemError(_STATUSES.get(type(error), 422), str(error)) from None
    except OSError as error:
        raise ProblemError(503, f"{error}. Check XDG_STATE_HOME.") from None
