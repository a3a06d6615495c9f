"""Whole transactions, as evidence."""

from typing import Literal

from aiohttp import web
from pydantic import Field

from meshsleuth.common.web.models import Input, Page
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.transactions import TransactionView, Verdict
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.lookups import find_transaction
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.transaction_view import transaction_view
from meshsleuth.diagnoser.api.window_query import WindowQuery
from meshsleuth.diagnoser.storage import kept_transactions
from meshsleuth.diagnoser.storage.kept_transactions import IndexEntry
from meshsleuth.diagnoser.storage.renames import read_renames


class TransactionsQuery(WindowQuery):
    verdict: Verdict | None = None
    service: str | None = None
    operation: str | None = Field(
        None, description="Only those that call it, at `service` if given."
    )
    min_ms: float | None = Field(None, ge=0, description="Only those that took at least so long.")
    error: str | None = Field(
        None, description="Only those with this text, in any case, where their failure starts."
    )
    sort: Literal["newest", "slowest"] = "newest"
    background: bool = Field(False, description="List background calls instead.")
    chosen_by: str | None = Field(
        None, description="Only those that these faults were aimed at: ids with commas, or 'none'."
    )
    limit: int = Field(100, ge=1, le=1000)
    cursor: float | None = Field(None, ge=0, description="The `next` of the previous page.")

    @property
    def needs_whole_index(self) -> bool:
        filters = self.service, self.operation, self.min_ms, self.error, self.chosen_by
        return any(filters) or self.sort == "slowest"

    def matches(self, entry: IndexEntry) -> bool:
        if self.chosen_by and (entry.chosen_by or "none") not in self.chosen_by.split(","):
            return False
        reasons = ((reason or "").casefold() for _, _, reason in entry.origins)
        if self.error and not any(self.error.casefold() in reason for reason in reasons):
            return False
        return (entry.duration_ms or 0) >= (self.min_ms or 0) and any(
            (self.service or service, self.operation or operation) == (service, operation)
            for service, operation in entry.components
        )


class TransactionQuery(Input):
    entry: str | None = Field(None, description="The entry call, if requests share the trace id.")


async def get_transactions(request: web.Request, query: TransactionsQuery) -> Page[TransactionView]:
    """List the transactions that were kept, the newest or the slowest first."""
    redis = request.app[REDIS]
    start_s, end_s = query.bounds(await store.now_s(redis))
    if not (query.window or query.start or query.end):
        start_s = 0
    categories = [query.verdict] if query.verdict else ["fail", "pass", "incomplete"]
    is_by_time = query.sort == "newest"
    indexed = await kept_transactions.read_index(
        redis,
        ["background"] if query.background else categories,
        start_s,
        min(end_s, query.cursor) if is_by_time and query.cursor is not None else end_s,
        None if query.needs_whole_index else query.limit + 1,
    )
    renames = await read_renames(redis)
    indexed = [one for one in indexed if query.matches(renames.in_index_entry(one.entry))]
    # A time stays a good cursor while new ones arrive. Among the slowest, only a place is one.
    skipped = 0 if is_by_time else int(query.cursor or 0)
    if not is_by_time:
        indexed = sorted(indexed, key=lambda one: -(one.entry.duration_ms or 0))[skipped:]
    page = indexed[: query.limit]
    stored = await kept_transactions.read_transactions(redis, (one.entry.key for one in page))
    views = (transaction_view(transaction, renames) for transaction in stored)
    cursor = page[-1].at_s if page and is_by_time else skipped + len(page)
    return Page[TransactionView](
        items=[view for view in views if query.verdict in (None, view.verdict)],
        next=repr(cursor) if len(indexed) > len(page) else None,
    )


async def get_transaction(request: web.Request, query: TransactionQuery) -> TransactionView:
    """Give one transaction. Of several with this trace id, the newest failed one comes first."""
    return await find_transaction(request.app[REDIS], request.match_info["id"], query.entry)


ROUTES = [
    Route(
        "GET", "/api/v1/transactions", get_transactions, Page[TransactionView], TransactionsQuery
    ),
    Route("GET", "/api/v1/transactions/{id}", get_transaction, TransactionView, TransactionQuery),
]
