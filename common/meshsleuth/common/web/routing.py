"""Routes as data, from which comes the validation of each request."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import get_origin

from aiohttp import web
from aiohttp.typedefs import Middleware
from pydantic import BaseModel, ValidationError

from meshsleuth.common.files import text_files
from meshsleuth.common.validation import first_problem
from meshsleuth.common.web.problems import MAX_BODY_BYTES, ProblemError, as_problems


@dataclass(frozen=True)
class Route:
    """The handler takes the request, then the query and the body if the route has them."""

    method: str
    path: str
    handler: Callable[..., Awaitable[BaseModel | web.StreamResponse]]
    reply: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    body: type[BaseModel] | None = None
    status: int = 200
    other_requests: Sequence[str] = ()
    other_replies: Sequence[str] = ()
    other_errors: Sequence[str] = ()
    """Media types that have no model."""
    is_documented: bool = True
    """False leaves it out of /openapi.json, as no program but the dashboard may rely on it."""

    async def handle(self, request: web.Request) -> web.StreamResponse:
        arguments: list[object] = [request]
        if self.query:
            arguments.append(_validated(self.query, _query_of(request, self.query), 400))
        if self.body:
            # It may be a user's file, such as a run file that curl posts.
            text = text_files.decode(await request.read(), "The body")
            arguments.append(_validated(self.body, text, 422))
        reply = await self.handler(*arguments)
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response(text=reply.model_dump_json(), status=self.status)


def application(routes: Sequence[Route], *guards: Middleware) -> web.Application:
    app = web.Application(middlewares=[as_problems, *guards], client_max_size=MAX_BODY_BYTES)
    app.add_routes(web.route(route.method, route.path, route.handle) for route in routes)
    return app


def _query_of(request: web.Request, model: type[BaseModel]) -> dict[str, object]:
    lists = {name for name, f in model.model_fields.items() if get_origin(f.annotation) is list}
    query = request.query
    return {name: query.getall(name) if name in lists else query[name] for name in query}


def _validated(model: type[BaseModel], given: str | dict[str, object], status: int) -> BaseModel:
    try:
        if isinstance(given, str):
            return model.model_validate_json(given)
        return model.model_validate(given)
    except ValidationError as error:
        finding = error.errors()[0]
        if finding["type"] == "json_invalid":
            raise ProblemError(400, f"{finding['msg']}. Send one JSON object.") from None
        found = first_problem(error, model)
        raise ProblemError(status, str(found), found.field or None) from None
