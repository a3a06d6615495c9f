"""The services, and the calls between them."""

from aiohttp import web

from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.services import Services, Topology
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import WindowQuery
from meshsleuth.diagnoser.control.fleet import read_fleet
from meshsleuth.diagnoser.control.services import services_of, topology_of


async def get_services(request: web.Request, query: WindowQuery) -> Services:
    """List the services that have a sidecar or a container, or that were called in the window."""
    window = await query.read(request)
    return services_of(window.tally, await read_fleet(request.app[REDIS]))


async def get_topology(request: web.Request, query: WindowQuery) -> Topology:
    """Give the calls between services in the window."""
    return topology_of(await query.read(request))


ROUTES = [
    Route("GET", "/api/v1/services", get_services, Services, WindowQuery),
    Route("GET", "/api/v1/topology", get_topology, Topology, WindowQuery),
]
