"""A server's description of itself."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from aiohttp import web
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from meshsleuth.common.version import VERSION
from meshsleuth.common.web.problems import Problem
from meshsleuth.common.web.routing import Route


class Health(BaseModel):
    status: str = "ok"


def self_description(title: str, routes: Sequence[Route]) -> list[Route]:
    """Return the two routes that each of our servers has. Add them to `routes` itself."""
    document = cache(lambda: json.dumps(openapi_document(title, routes)))

    async def get_health(_: web.Request) -> Health:
        """Succeed while the process runs."""
        return Health()

    async def get_openapi(_: web.Request) -> web.Response:
        """Describe every route."""
        return web.json_response(text=document())

    return [
        Route("GET", "/healthz", get_health, Health),
        Route("GET", "/openapi.json", get_openapi, other_replies=["application/json"]),
    ]


def openapi_document(title: str, routes: Sequence[Route]) -> dict[str, Any]:
    routes = [route for route in routes if route.is_documented]
    uses: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Problem, "serialization")]
    uses += [(route.reply, "serialization") for route in routes if route.reply]
    uses += [(model, "validation") for r in routes for model in (r.body, r.query) if model]
    references, definitions = models_json_schema(uses, ref_template="#/components/schemas/{model}")
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation = _operation(route, references, definitions["$defs"])
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": VERSION},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(
    route: Route, references: Mapping[Any, dict[str, Any]], schemas: Mapping[str, Any]
) -> dict[str, Any]:
    def content(model: type[BaseModel] | None, mode: str, others: Sequence[str]) -> dict[str, Any]:
        typed = {"application/json": {"schema": references[model, mode]}} if model else {}
        return typed | {media_type: {} for media_type in others}

    parameters: list[dict[str, Any]] = []
    if "{id}" in route.path:
        parameters.append(
            {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
        )
    if route.query:
        query = schemas[references[route.query, "validation"]["$ref"].rpartition("/")[2]]
        parameters += [
            {
                "name": name,
                "in": "query",
                "required": name in query.get("required", ()),
                "schema": s,
            }
            for name, s in query["properties"].items()
        ]
    problem = {"application/problem+json": {"schema": references[Problem, "serialization"]}}
    problem |= {media_type: {} for media_type in route.other_errors}
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__ or "",
        "parameters": parameters,
        "security": [{}, {"token": []}] if route.method == "GET" else [{"token": []}],
        "responses": {
            str(route.status): {
                "description": "Success.",
                "content": content(route.reply, "serialization", route.other_replies),
            },
            "default": {"description": "The cause, and the fix.", "content": problem},
        },
    }
    if accepted := content(route.body, "validation", route.other_requests):
        operation["requestBody"] = {"required": True, "content": accepted}
    return operation
