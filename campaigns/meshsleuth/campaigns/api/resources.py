"""What plans draw on: workers, injectors and targets."""

from aiohttp import web

from meshsleuth.campaigns.api.threads import STACK_LOCATION, in_thread
from meshsleuth.campaigns.plans import catalog
from meshsleuth.campaigns.plans.catalog import InjectorInfo, Target, TargetType
from meshsleuth.campaigns.storage.workers import WORKERS, NewWorker, Worker, add_worker
from meshsleuth.common.web.models import Input, Page
from meshsleuth.common.web.routing import Route


class TargetsQuery(Input):
    type: str | None = None


async def get_workers(_: web.Request) -> Page[Worker]:
    """List the machines that can run workloads."""
    return Page[Worker](items=await in_thread(WORKERS.all))


async def post_worker(_: web.Request, new: NewWorker) -> Worker:
    """Add a worker, or replace the one of that name."""
    return await in_thread(lambda: add_worker(new))


async def get_worker(request: web.Request) -> Worker:
    """Give one worker, by its name."""
    return await in_thread(lambda: WORKERS.get(request.match_info["id"]))


async def delete_worker(request: web.Request) -> Worker:
    """Forget a worker."""
    return await in_thread(lambda: WORKERS.remove(request.match_info["id"]))


async def get_injectors(_: web.Request) -> Page[InjectorInfo]:
    """List the installed injectors, with the keys that they take."""
    return Page[InjectorInfo](items=await in_thread(catalog.injectors))


async def get_target_types(_: web.Request) -> Page[TargetType]:
    """List the types of target, with the injectors for each."""
    return Page[TargetType](items=await in_thread(catalog.target_types))


async def get_targets(request: web.Request, query: TargetsQuery) -> Page[Target]:
    """List the targets in the server's stack."""
    place = request.app[STACK_LOCATION]
    return Page[Target](items=await in_thread(lambda: catalog.targets(place.stack(), query.type)))


ROUTES = [
    Route("GET", "/api/v1/workers", get_workers, Page[Worker]),
    Route("POST", "/api/v1/workers", post_worker, Worker, body=NewWorker, status=201),
    Route("GET", "/api/v1/workers/{id}", get_worker, Worker),
    Route("DELETE", "/api/v1/workers/{id}", delete_worker, Worker),
    Route("GET", "/api/v1/injectors", get_injectors, Page[InjectorInfo]),
    Route("GET", "/api/v1/target-types", get_target_types, Page[TargetType]),
    Route("GET", "/api/v1/targets", get_targets, Page[Target], TargetsQuery),
]
