"""Answer 503 while Redis fails, or ingest is too far behind to take more records."""

from aiohttp import web
from aiohttp.typedefs import Handler

from meshsleuth.common.web.problems import ProblemError
from meshsleuth.contracts.redis.errors import explain
from meshsleuth.contracts.redis.store import STORE_ERRORS
from meshsleuth.diagnoser.ingest.submission import BehindError


@web.middleware
async def as_unavailable(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except BehindError as error:
        raise ProblemError(503, str(error)) from None
    except STORE_ERRORS as error:
        raise ProblemError(503, explain(error)) from None
