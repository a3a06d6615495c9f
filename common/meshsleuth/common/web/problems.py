"""Every error as `application/problem+json`."""

import logging
from http import HTTPStatus
from typing import Self

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field

from meshsleuth.common.errors import FieldError, UserError

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 16 * 2**20
_ADVICE = {
    404: "There is no such route. /openapi.json lists them.",
    405: "This route does not take that method. /openapi.json lists the ones it takes.",
    413: f"The body is over {MAX_BODY_BYTES >> 20} MiB. Send it in smaller parts.",
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(None, description="The one at fault. `detail` starts with its name.")


class ProblemError(Exception):
    def __init__(self, status: int, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.field = field

    @classmethod
    def of(cls, status: int, error: UserError) -> Self:
        return cls(status, str(error), error.field if isinstance(error, FieldError) else None)


def problem(status: int, detail: str, field: str | None = None) -> web.Response:
    detail = detail.encode(errors="replace").decode()
    field = field and field.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, field=field)
    response = web.Response(
        status=status, body=body.model_dump_json().encode(), content_type="application/problem+json"
    )
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif status == 503:
        response.headers["Retry-After"] = "2"
    return response


@web.middleware
async def as_problems(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ProblemError as error:
        return problem(error.status, str(error), error.field)
    except UserError as error:
        return problem(400, str(error))
    except web.HTTPException as error:
        response = problem(error.status, _ADVICE.get(error.status, error.reason))
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.RequestPayloadError:
        return problem(400, "The body cannot be read. Check its Content-Encoding.")
    except Exception:
        logger.exception("A bug in meshsleuth failed %s %s.", request.method, request.path)
        return problem(500, "meshsleuth hit a bug. The server's log has the details.")
