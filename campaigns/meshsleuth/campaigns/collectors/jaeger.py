"""Traces from Jaeger, in files that `meshsleuth diagnose` reads.

Jaeger has no paging, and cuts an answer off at the limit without a word. So a stretch of time whose
answer is full is asked for again in halves.
"""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import Field

from meshsleuth.campaigns.collectors.base import Collected, Collection, Collector
from meshsleuth.campaigns.collectors.http_server import Server
from meshsleuth.common.errors import UserError

MAX_TRACES = 200_000
_SHORTEST_US = 1000

type _Traces = dict[str, Any]
"""By id."""


class JaegerSettings(Server):
    services: list[str] = Field([], description="By default, all but Jaeger's own.")
    api: Literal["legacy", "v3"] | None = Field(
        None, description="By default, legacy if it is there."
    )
    page: int = Field(500, ge=2, le=10_000, description="How many traces to ask for at once.")


class Jaeger(Collector):
    """The traces of the golden and the faulted workload."""

    Settings = JaegerSettings
    settings: JaegerSettings

    def collect(self, collection: Collection) -> Iterator[Collected]:
        server = self.settings
        server.await_data(collection.end)
        legacy = None if server.api == "v3" else server.get("/api/services")
        listed = legacy or server.get("/api/v3/services")
        if listed is None:
            raise UserError(f"{server.url} is not Jaeger's query service. Give the UI's address.")
        known = listed.get("data" if legacy else "services") or []
        services = server.services or [name for name in known if not name.startswith("jaeger")]
        times = (collection.start, collection.fault_start, collection.end)
        first, change, last = (int(moment.timestamp() * 1e6) for moment in times)
        for name, bounds in {"golden": (first, change - 1), "faulted": (change, last)}.items():
            traces: _Traces = {}
            for service in services:
                self._fetch(self._legacy if legacy else self._v3, service, *bounds, traces)
            lines = "".join(f"{json.dumps(trace)}\n" for trace in traces.values())
            yield Collected(f"{name}.jsonl", lines, len(traces))

    def _fetch(
        self,
        ask: Callable[[str, int, int], _Traces],
        service: str,
        start: int,
        end: int,
        into: _Traces,
    ) -> None:
        into |= (page := ask(service, start, end))
        if len(into) > MAX_TRACES:
            raise UserError(
                f"Jaeger has over {MAX_TRACES:,} traces of this run. Name fewer services."
            )
        if len(page) >= self.settings.page and end - start > _SHORTEST_US:
            middle = (start + end) // 2
            self._fetch(ask, service, start, middle, into)
            self._fetch(ask, service, middle, end, into)

    def _legacy(self, service: str, start_us: int, end_us: int) -> _Traces:
        query = {"service": service, "start": start_us, "end": end_us, "limit": self.settings.page}
        found = (self.settings.get("/api/traces", query) or {}).get("data") or []
        return {trace["traceID"]: trace for trace in found}

    def _v3(self, service: str, start_us: int, end_us: int) -> _Traces:
        start, end = (
            datetime.fromtimestamp(us / 1e6, UTC).isoformat() for us in (start_us, end_us)
        )
        # The limit has had two names.
        limits = dict.fromkeys(("num_traces", "search_depth"), self.settings.page)
        query = {"service_name": service, "start_time_min": start, "start_time_max": end, **limits}
        named = {f"query.{name}": value for name, value in query.items()}
        traces: _Traces = {}
        for chunk in self.settings.get_stream("/api/v3/traces", named):
            for resource in chunk.get("result", {}).get("resourceSpans", ()):
                scopes = resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans")
                for span in (span for scope in scopes or () for span in scope.get("spans", ())):
                    own = {"resource": resource.get("resource"), "scopeSpans": [{"spans": [span]}]}
                    trace = traces.setdefault(span["traceId"], {"resourceSpans": []})
                    trace["resourceSpans"].append(own)
        return traces
