"""Describe the services and the calls between them, from a window's counts and the fleet."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from redis.asyncio import Redis

from meshsleuth.contracts.api.services import (
    Edge,
    OperationTraffic,
    Queue,
    Service,
    Services,
    SidecarStatus,
    Topology,
)
from meshsleuth.diagnoser.control.container_status import containers_by_service
from meshsleuth.diagnoser.control.fleet import Fleet, Sidecar, read_fleet
from meshsleuth.diagnoser.counts.histograms import quantile_ms
from meshsleuth.diagnoser.counts.tallies import QUEUE, SKIPPED, EdgeCount, Tally
from meshsleuth.diagnoser.storage import metric_series
from meshsleuth.diagnoser.storage.windows import Window, as_moment, read_recent_counts


def _traffic_of(edges: Iterable[EdgeCount]) -> dict[str, Any]:
    """Return the fields of `Traffic`, with the same for each operation."""
    by_operation: dict[str, list[EdgeCount]] = defaultdict(list)
    for edge in (edges := list(edges)):
        by_operation[edge.operation].append(edge)
    operations = [
        OperationTraffic(name=name, protocols=protocols_of(own), **_counts(own))
        for name, own in sorted(by_operation.items())
    ]
    return {**_counts(edges), "operations": operations}


def protocols_of(edges: Iterable[EdgeCount]) -> list[str]:
    return sorted({edge.protocol for edge in edges if edge.protocol})


def _counts(edges: Iterable[EdgeCount]) -> dict[str, int]:
    results: Counter[str] = Counter()
    for edge in edges:
        results[edge.result] += edge.calls
    return {
        "calls": results["pass"] + results["fail"],
        "failed_calls": results["fail"],
        "background_calls": results["background"],
    }


def services_of(tally: Tally, fleet: Fleet) -> Services:
    """List those that have a sidecar or a container, or that were called."""
    edges, sidecars = defaultdict(list), defaultdict(list)
    for edge in tally.edges():
        edges[edge.service].append(edge)
    for sidecar in fleet.sidecars:
        if sidecar.state != "joining":
            sidecars[sidecar.heartbeat.service].append(sidecar)
    hidden = {name for sidecar in fleet.sidecars for name in sidecar.heartbeat.hidden_by_tls}
    containers, queues = containers_by_service(fleet), _queues_by_broker(tally)
    services = [
        Service(
            name=name,
            sidecars=sum(sidecar.state == "live" for sidecar in sidecars[name]),
            skipped_checks=tally[SKIPPED, name],
            instances=[_status(sidecar) for sidecar in sidecars[name]],
            containers=containers.get(name, []),
            queues=queues.get(name, []),
            hidden_by_tls=name in hidden,
            **_traffic_of(edges[name]),
        )
        for name in sorted({*edges, *sidecars, *containers})
    ]
    return Services(items=services, attacher=fleet.attacher)


def _queues_by_broker(tally: Tally) -> dict[str, list[Queue]]:
    queues = defaultdict(list)
    for broker, queue in tally.queues():
        published = tally[QUEUE, broker, queue, "published"]
        consumed = tally[QUEUE, broker, queue, "consumed"]
        queues[broker].append(Queue(name=queue, published=published, consumed=consumed))
    return queues


def topology_of(window: Window) -> Topology:
    edges: dict[tuple[str, str], list[EdgeCount]] = defaultdict(list)
    for edge in window.tally.edges():
        edges[edge.caller or "", edge.service].append(edge)
    durations = window.tally.durations()
    return Topology(
        start=as_moment(window.start_s),
        end=as_moment(window.end_s),
        services=sorted({name for pair in edges for name in pair if name}),
        edges=[
            Edge(
                caller=caller or None,
                callee=callee,
                latency_p50_ms=quantile_ms(durations[caller or None, callee], 0.5),
                latency_p95_ms=quantile_ms(durations[caller or None, callee], 0.95),
                **_traffic_of(own),
            )
            for (caller, callee), own in sorted(edges.items())
        ],
    )


async def known_services(redis: Redis) -> list[str]:
    """Name the services that may still have samples."""
    tally = await read_recent_counts(redis, metric_series.RETENTION_S)
    return [service.name for service in services_of(tally, await read_fleet(redis)).items]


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
