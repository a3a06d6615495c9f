"""The ranking, and the baseline against which it judges times."""

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.common.durations import parse_duration
from meshsleuth.common.errors import UserError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.ranking import By, Failures, Method, Ranking
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import WindowQuery, rfc_3339
from meshsleuth.diagnoser.baselines.store import forget_baseline
from meshsleuth.diagnoser.ranking.answer.report import totals_of
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.ranking.live import diagnose_window
from meshsleuth.diagnoser.storage.windows import read_window


class RankingQuery(WindowQuery):
    by: By = "operation"
    method: Method = "origin"
    failures: Failures = "any"
    baseline: str | None = Field(
        None,
        description="In the learned one's place: START/END, or a length that ends at the window.",
    )
    hints: bool = Field(False, description="Also list changes that raise no alarm.")


async def get_ranking(request: web.Request, query: RankingQuery) -> Ranking:
    """Rank operations or services by how likely each is to cause the failures or the slowness."""
    redis = request.app[REDIS]
    now_s = await store.now_s(redis)
    question = Question(query.by, query.method, query.failures, query.hints)
    window = await read_window(redis, *query.bounds(now_s), now_s, needs_rows=question.needs_rows)
    baseline = None
    if query.baseline is not None:
        bounds_s = _bounds(query.baseline, window.start_s)
        baseline = await read_window(redis, *bounds_s, now_s)
        if not (totals := totals_of(baseline.tally)).passed + totals.failed:
            raise UserError("baseline: there is no transaction in that time. Choose another.")
    return await diagnose_window(redis, window, baseline, question)


def _bounds(baseline: str, window_start_s: float) -> tuple[float, float]:
    try:
        if "/" in baseline:
            start_s, end_s = (rfc_3339(part).timestamp() for part in baseline.split("/"))
        else:
            start_s, end_s = max(0, window_start_s - parse_duration(baseline)), window_start_s
        if start_s < end_s:
            return start_s, end_s
    except ValueError:
        pass
    raise UserError(
        "baseline: should be a length, such as 10m for the ten minutes before the window, or two "
        "times in order, such as 2030-01-31T12:00:00Z/2030-01-31T12:10:00Z."
    )


class Forgotten(BaseModel):
    status: str = "forgotten"


async def delete_baseline(request: web.Request) -> Forgotten:
    """Forget the learned baseline, so that what comes next counts as usual."""
    await forget_baseline(request.app[REDIS])
    return Forgotten()


ROUTES = [
    Route("GET", "/api/v1/ranking", get_ranking, Ranking, RankingQuery),
    Route("DELETE", "/api/v1/baseline", delete_baseline, Forgotten),
]
