"""The diagnoser's own data, which it keeps only for a while."""

import json
from collections.abc import Iterator

from meshsleuth.campaigns.collectors.base import Collected, Collection, Collector

_FAILURES = 200


class DiagnoserData(Collector):
    """The ranking, the topology, failed transactions and every metric."""

    def collect(self, collection: Collection) -> Iterator[Collected]:
        get = collection.stack.need_diagnoser().get
        faulted = {"start": collection.fault_start.isoformat(), "end": collection.end.isoformat()}
        whole = faulted | {"start": collection.start.isoformat()}
        yield Collected("ranking.json", json.dumps(get("/api/v1/ranking", **faulted)), 1)
        topology = get("/api/v1/topology", **whole)
        yield Collected("topology.json", json.dumps(topology), 1)
        failed = get("/api/v1/transactions", verdict="fail", limit=_FAILURES, **faulted)["items"]
        yield Collected("failed-transactions.json", json.dumps(failed), len(failed))
        series = [
            get("/api/v1/series", service=service, metric=metric["name"], **whole)
            for service in topology["services"]
            for metric in get("/api/v1/metrics", service=service, **whole)["items"]
        ]
        yield Collected("series.json", json.dumps(series), len(series))
