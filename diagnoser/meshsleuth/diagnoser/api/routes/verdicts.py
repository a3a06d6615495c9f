"""Failures that only a load test knows of."""

import re
from typing import Annotated, Literal

from aiohttp import web
from pydantic import AfterValidator, BaseModel, Field

from meshsleuth.common.web.models import Input
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.exception_reports import storable_reason
from meshsleuth.contracts.records import Amendment, Record
from meshsleuth.contracts.redis.keys import partition_of
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.ingest.submission import submit

MAX_VERDICTS = 10_000


def _trace_id(text: str) -> str:
    if not re.fullmatch("[0-9a-fA-F]{32}", text):
        raise ValueError("should be a trace id of 32 hex digits, the second part of `traceparent`")
    return text.lower()


class LateVerdict(Input):
    transaction: Annotated[str, AfterValidator(_trace_id)]
    verdict: Literal["pass", "fail"] = Field(description="A pass never overrules a failure.")
    reason: str | None = None


class LateVerdicts(Input):
    items: list[LateVerdict] = Field(max_length=MAX_VERDICTS)


class Receipt(BaseModel):
    accepted: int


async def post_verdicts(request: web.Request, verdicts: LateVerdicts) -> Receipt:
    """Fail transactions after the fact, within a minute of their last record."""
    records: dict[int, list[Record]] = {}
    for item in verdicts.items:
        if item.verdict == "fail":
            reason = storable_reason(item.reason or "rejected by the load test")
            amendment = Amendment(item.transaction, "content", reason)
            records.setdefault(partition_of(item.transaction), []).append(amendment)
    await submit(request.app[REDIS], records)
    return Receipt(accepted=len(verdicts.items))


ROUTES = [Route("POST", "/api/v1/verdicts", post_verdicts, Receipt, body=LateVerdicts, status=202)]
