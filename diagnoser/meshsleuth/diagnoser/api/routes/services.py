"""The services, and the calls between them."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.common.web.routing import Page, Route
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import WindowQuery, as_moment
from meshsleuth.diagnoser.control.container_status import ContainerStatus, containers_of
from meshsleuth.diagnoser.control.fleet import Sidecar, SidecarState, read_fleet
from meshsleuth.diagnoser.counts.tallies import EDGE, SKIPPED, Tally, select


class Traffic(BaseModel):
    calls: int = Field(description="Calls that belong to a transaction.")
    failed_calls: int
    background_calls: int


class OperationTraffic(Traffic):
    name: str


class SidecarStatus(BaseModel):
    instance: str
    state: SidecarState
    last_seen: datetime
    queued_records: int
    dropped_records: int
    unparsed_connections: int
    refused_connections: int
    job_restarts: dict[str, int] = Field(description="Side jobs that failed, and how often.")


class Service(Traffic):
    name: str
    sidecars: int = Field(description="The live ones.")
    skipped_checks: int
    operations: list[OperationTraffic]
    instances: list[SidecarStatus]
    containers: list[ContainerStatus]


class Services(Page[Service]):
    attacher: Literal["live", "silent"] | None = Field(description="Null outside a compose stack.")


class Edge(Traffic):
    caller: str | None = Field(description="Null for requests from outside.")
    callee: str
    operations: list[OperationTraffic]


class Topology(BaseModel):
    start: datetime
    end: datetime
    services: list[str]
    edges: list[Edge]


type Results = dict[str, Counter[str]]
"""By operation, how many calls passed, failed or were background."""


def _traffic(results: Counter[str]) -> dict[str, int]:
    return {
        "calls": results["pass"] + results["fail"],
        "failed_calls": results["fail"],
        "background_calls": results["background"],
    }


def _summary(results: Results) -> dict[str, object]:
    return {
        **_traffic(sum(results.values(), Counter())),
        "operations": [{"name": name, **_traffic(results[name])} for name in sorted(results)],
    }


def results_by_service(tally: Tally) -> dict[str, Results]:
    results: dict[str, Results] = defaultdict(lambda: defaultdict(Counter))
    for _, service, operation, result, count in select(tally, EDGE):
        results[service][operation][result] += count
    return results


def _status(sidecar: Sidecar) -> SidecarStatus:
    beat = sidecar.heartbeat
    return SidecarStatus(
        instance=beat.instance,
        state=sidecar.state,
        last_seen=as_moment(sidecar.seen_s),
        queued_records=beat.queued_records,
        dropped_records=beat.dropped_records,
        unparsed_connections=beat.unparsed_connections,
        refused_connections=beat.refused_connections,
        job_restarts=beat.job_restarts,
    )


async def get_services(request: web.Request, query: WindowQuery) -> Services:
    """List the services that have a sidecar or a container, or that were called in the window."""
    tally = (await query.read(request)).tally
    results = results_by_service(tally)
    sidecars = defaultdict(list)
    fleet = await read_fleet(request.app[REDIS])
    for sidecar in fleet.sidecars:
        if sidecar.state != "joining":
            sidecars[sidecar.heartbeat.service].append(sidecar)
    services = [
        Service.model_validate(
            {
                "name": name,
                "sidecars": sum(sidecar.state == "live" for sidecar in sidecars[name]),
                "skipped_checks": tally[SKIPPED, name],
                "instances": [_status(sidecar) for sidecar in sidecars[name]],
                "containers": containers_of(name, fleet),
                **_summary(results[name]),
            }
        )
        for name in sorted({*results, *sidecars, *(c.service for c in fleet.containers)})
    ]
    return Services(items=services, attacher=fleet.attacher)


async def get_topology(request: web.Request, query: WindowQuery) -> Topology:
    """Give the calls between services in the window."""
    window = await query.read(request)
    edges: dict[tuple[str, str], Results] = defaultdict(lambda: defaultdict(Counter))
    for caller, service, operation, result, count in select(window.tally, EDGE):
        edges[caller or "", service][operation][result] += count
    return Topology(
        start=as_moment(window.start_s),
        end=as_moment(window.end_s),
        services=sorted({name for edge in edges for name in edge if name}),
        edges=[
            Edge.model_validate({"caller": caller or None, "callee": callee, **_summary(results)})
            for (caller, callee), results in sorted(edges.items())
        ],
    )


ROUTES = [
    Route("GET", "/api/v1/services", get_services, Services, WindowQuery),
    Route("GET", "/api/v1/topology", get_topology, Topology, WindowQuery),
]
