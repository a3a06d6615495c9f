"""The answers of `/api/v1/services` and `/api/v1/topology`."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from meshsleuth.common.web.models import Page
from meshsleuth.contracts.fleet.directory import State

type SidecarState = Literal["joining", "live", "silent"]


class UnseenConnection(BaseModel):
    direction: Literal["inbound", "outbound"]
    peer: str = Field(description="A service of the stack, or else an address.")
    in_stack: bool
    port: int = Field(description="The server's.")


class ContainerStatus(BaseModel):
    id: str
    name: str
    state: State
    exit_code: int | None
    oom_killed: bool
    fate: str | None = Field(description="How it ended, in words.")
    restarts: int = Field(0, description="By its restart policy, since a start by hand.")
    last_exit_code: int | None = Field(None, description="Kept while it runs again.")
    held: bool = Field(description="Its sidecar is starting.")
    sidecar: SidecarState | None
    skipped: str | None = Field(description="Why it gets no sidecar.")
    problem: str | None = Field(description="Why its sidecar does not start.")
    listening_ports: int = Field(description="How many the service has open beyond loopback.")
    ports: list[int] = Field([], description="Those that listen beyond loopback.")
    unseen_connections: list[UnseenConnection]
    inbound_left_alone: str | None = Field(
        None, description="Why connections to it go past its sidecar, if they do."
    )


class Traffic(BaseModel):
    calls: int = Field(description="Calls that belong to a transaction.")
    failed_calls: int
    background_calls: int


class OperationTraffic(Traffic):
    name: str
    protocols: list[str] = Field([], description="Those of its calls, where they are known.")


class SidecarStatus(BaseModel):
    instance: str
    state: SidecarState
    last_seen: datetime
    queued_records: int
    dropped_records: int
    unparsed_connections: int
    refused_connections: int = 0
    job_restarts: dict[str, int] = Field({}, description="Side jobs that failed, and how often.")


class Queue(BaseModel):
    name: str
    published: int
    consumed: int = Field(description="Deliveries. One that is marked as repeated does not count.")


class Service(Traffic):
    name: str
    sidecars: int = Field(description="The live ones.")
    skipped_checks: int
    operations: list[OperationTraffic]
    instances: list[SidecarStatus]
    containers: list[ContainerStatus]
    queues: list[Queue] = Field([], description="Of a broker, with their messages in the window.")
    hidden_by_tls: bool = Field(False, description="A database that `decline_tls` may open up.")


class Services(Page[Service]):
    attacher: Literal["live", "silent"] | None = Field(description="Null unless it is attached.")


class Edge(Traffic):
    caller: str | None = Field(description="Null for requests from outside.")
    callee: str
    latency_p50_ms: float | None = Field(None, description="As the caller saw it, to about 5%.")
    latency_p95_ms: float | None = None
    operations: list[OperationTraffic]


class Topology(BaseModel):
    start: datetime
    end: datetime
    services: list[str]
    edges: list[Edge]
