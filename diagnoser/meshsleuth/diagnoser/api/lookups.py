"""Find what a request names, for the routes that share the need. A miss becomes a 4xx."""

import difflib
import re

from redis.asyncio import Redis

from meshsleuth.common.errors import UserError
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.contracts.api.transactions import TransactionView
from meshsleuth.contracts.faults.spec import Fault
from meshsleuth.contracts.metrics.names import STANDARD
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.transaction_view import transaction_view
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.control.services import known_services
from meshsleuth.diagnoser.storage import kept_transactions
from meshsleuth.diagnoser.storage.metric_series import has_samples, kinds_of_metrics, read_samples
from meshsleuth.diagnoser.storage.renames import read_renames

_LATELY_S = 300


async def find_fault(control: FaultControl, fault_id: str) -> Fault:
    if fault := await control.read(fault_id):
        return fault
    raise ProblemError(404, "There is no such fault. `meshsleuth faults --all` lists them.")


async def find_transaction(redis: Redis, trace: str, entry: str | None) -> TransactionView:
    trace = trace.lower()
    if not re.fullmatch("[0-9a-f]{32}", trace):
        raise ProblemError(400, "id: a transaction's id is 32 hex digits. Copy one from a ranking.")
    stored = await kept_transactions.find_trace(redis, trace)
    renames = await read_renames(redis)
    views = [transaction_view(item, renames) for item in stored if entry in (None, item.root)]
    if not views:
        raise ProblemError(
            404,
            f"Transaction {trace} is not kept. It may still be on its way, or newer ones have "
            "pushed it out. /api/v1/transactions lists those that are.",
        )
    return max(views, key=lambda view: (view.verdict == "fail", view.time))


async def samples_with(
    redis: Redis, service: str, metric: str | None, start_s: float, end_s: float
) -> list[Sample]:
    """Read samples, and refuse a service or a metric that is not known."""
    samples = await read_samples(redis, service, start_s, end_s)
    is_unheard_of = not (samples or await has_samples(redis, service))
    if is_unheard_of and service not in (services := await known_services(redis)):
        names = ", ".join(services) or "none"
        raise ProblemError(404, f"service: {service!r} is unknown. Known: {names}.")
    if metric is None or metric in STANDARD or metric in (known := kinds_of_metrics(samples)):
        return samples
    now_s = await store.now_s(redis)
    known |= kinds_of_metrics(await read_samples(redis, service, now_s - _LATELY_S, now_s))
    if metric not in known:
        nearest = difflib.get_close_matches(metric, {*STANDARD, *known}, 1, 0)[0]
        raise UserError(f"metric: {service} has no {metric[:200]!r}. Did you mean {nearest!r}?")
    return samples
