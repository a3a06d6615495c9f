"""Add, check, list, read and delete plans."""

import json
from pathlib import Path

from aiohttp import web

from meshsleuth.campaigns.api.threads import STACK_LOCATION, in_thread
from meshsleuth.campaigns.plans.catalog import plan_schema
from meshsleuth.campaigns.plans.preparation import Validity, validate
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.campaigns.storage.stored_plans import PLANS, StoredPlan, add_plan
from meshsleuth.common.web.models import Input, Page
from meshsleuth.common.web.routing import Route

_PLAN_TYPES = ("application/yaml", "application/json")


class ValidateQuery(Input):
    live: bool = False


def _source(content: bytes) -> PlanSource:
    return PlanSource.of_bytes(content, "plan", Path.cwd())


async def post_plan(request: web.Request) -> StoredPlan:
    """Check a plan and keep it. Its paths start at the server's folder."""
    content = await request.read()
    return await in_thread(lambda: add_plan(_source(content)))


async def validate_plan(request: web.Request, query: ValidateQuery) -> Validity:
    """Check a plan, and with `live` find its targets in the stack."""
    content, place = await request.read(), request.app[STACK_LOCATION] if query.live else None
    return await in_thread(lambda: validate(_source(content), place))


async def get_plans(_: web.Request) -> Page[StoredPlan]:
    """List the kept plans."""
    return Page[StoredPlan](items=await in_thread(PLANS.all))


async def get_plan(request: web.Request) -> StoredPlan:
    """Give one plan."""
    return await in_thread(lambda: PLANS.get(request.match_info["id"]))


async def delete_plan(request: web.Request) -> StoredPlan:
    """Delete a plan. Its campaigns stay."""
    return await in_thread(lambda: PLANS.remove(request.match_info["id"]))


async def get_plan_schema(_: web.Request) -> web.Response:
    """Give the JSON Schema of a plan."""
    return web.json_response(text=json.dumps(await in_thread(plan_schema)))


ROUTES = [
    Route("GET", "/api/v1/plans", get_plans, Page[StoredPlan]),
    Route("POST", "/api/v1/plans", post_plan, StoredPlan, status=201, other_requests=_PLAN_TYPES),
    Route(
        "POST",
        "/api/v1/plans/validate",
        validate_plan,
        Validity,
        ValidateQuery,
        other_requests=_PLAN_TYPES,
    ),
    Route("GET", "/api/v1/plans/schema", get_plan_schema, other_replies=["application/json"]),
    Route("GET", "/api/v1/plans/{id}", get_plan, StoredPlan),
    Route("DELETE", "/api/v1/plans/{id}", delete_plan, StoredPlan),
]
