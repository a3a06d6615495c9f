"""Series from Prometheus."""

import json
import math
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from meshsleuth.campaigns.collectors.base import Collected, Collection, Collector
from meshsleuth.campaigns.collectors.http_server import Server
from meshsleuth.campaigns.storage.json_store import NAME_PATTERN
from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Duration

_MAX_POINTS = 10_000
"""Prometheus refuses over 11,000."""


class PrometheusSettings(Server):
    queries: dict[Annotated[str, Field(pattern=NAME_PATTERN)], str] = Field(min_length=1)
    step: Duration = 1.0


class Prometheus(Collector):
    """The result of each PromQL query over the run."""

    Settings = PrometheusSettings
    settings: PrometheusSettings

    def collect(self, collection: Collection) -> Iterator[Collected]:
        self.settings.await_data(collection.end)
        start, end = collection.start.timestamp(), collection.end.timestamp()
        step = max(self.settings.step, math.ceil((end - start) / _MAX_POINTS * 1000) / 1000)
        errors = []
        for name, query in self.settings.queries.items():
            asked = {"query": query, "start": f"{start:.3f}", "end": f"{end:.3f}", "step": step}
            try:
                if (reply := self.settings.get("/api/v1/query_range", asked)) is None:
                    raise UserError(f"{self.settings.url} is not Prometheus. Check 'url'.")
            except UserError as error:
                errors.append(f"{name}: {error}")
                continue
            series = reply["data"]["result"]
            yield Collected(f"{name}.json", json.dumps(series), len(series))
        if errors:
            raise UserError(" ".join(errors))
