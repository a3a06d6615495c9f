"""The ranking, and the activity matrix behind it."""

import csv
import io
from collections import Counter
from datetime import datetime
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.diagnoser.api.routing import Route
from meshsleuth.diagnoser.api.windows import REDIS, WindowQuery, as_moment
from meshsleuth.diagnoser.assessment import Status, assess
from meshsleuth.diagnoser.evidence import read_cards
from meshsleuth.diagnoser.ranking import By, Entry, Failures, Method, rank
from meshsleuth.diagnoser.sidecars import read_fleet
from meshsleuth.diagnoser.tallies import LINK, LOST, ROW, SKIPPED, TOTAL, Component, Tally, select

_CARDS_PER_PARTITION = 200


class RankingQuery(WindowQuery):
    by: By = "operation"
    method: Method = "origin"
    failures: Failures = "any"


class Totals(BaseModel):
    passed: int
    failed: int
    masked: int
    incomplete: int


class Quality(BaseModel):
    dropped_records: int
    late_records: int
    unreadable_batches: int
    skipped_checks: int
    inferred_link_share: float
    silent_services: list[str]
    ingest_lag_s: float


class Ranking(BaseModel):
    status: Status
    summary: str
    method: Method
    by: By
    failures: Failures
    start: datetime
    end: datetime
    transactions: Totals
    quality: Quality
    ranking: list[Entry]


async def get_ranking(request: web.Request, query: RankingQuery) -> Ranking:
    """Rank operations or services by how likely each is to cause the failures."""
    redis, window = request.app[REDIS], await query.read(request)
    tally = window.tally
    filed = await read_cards(redis, ["fail"], window.start_s, window.end_s, _CARDS_PER_PARTITION)
    cards = [window.renames.in_card(item.card) for item in filed]
    entries = rank(tally, cards, query.by, query.method, query.failures)
    silent = (await read_fleet(redis)).silent_services(window.end_s)
    status, summary = assess(window, entries, query.failures, silent)
    inferred = tally[LINK, "inferred"]
    return Ranking(
        status=status,
        summary=summary,
        method=query.method,
        by=query.by,
        failures=query.failures,
        start=as_moment(window.start_s),
        end=as_moment(window.end_s),
        transactions=_totals(tally),
        quality=Quality(
            dropped_records=tally[LOST, "dropped"],
            late_records=tally[LOST, "late"],
            unreadable_batches=tally[LOST, "unreadable"],
            skipped_checks=sum(count for _, count in select(tally, SKIPPED)),
            inferred_link_share=inferred / (inferred + tally[LINK, "header"]) if inferred else 0.0,
            silent_services=silent,
            ingest_lag_s=round(window.lag_s, 1),
        ),
        ranking=entries,
    )


def _totals(tally: Tally) -> Totals:
    return Totals(
        passed=tally[TOTAL, "passed"],
        failed=tally[TOTAL, "failed"] + tally[TOTAL, "masked"],
        masked=tally[TOTAL, "masked"],
        incomplete=tally[TOTAL, "incomplete"],
    )


class MatrixQuery(WindowQuery):
    by: By = "operation"
    format: Literal["json", "csv"] | None = Field(None, description="By default, as in Accept.")


class MatrixColumn(BaseModel):
    service: str
    operation: str | None


class MatrixRow(BaseModel):
    verdict: Literal["pass", "fail"]
    masked: bool
    transactions: int = Field(description="How many transactions had this row.")
    involved: list[int] = Field(description="1 or 0 for each component.")


class Matrix(BaseModel):
    start: datetime
    end: datetime
    components: list[MatrixColumn]
    rows: list[MatrixRow]
    omitted_transactions: int = Field(description="Those whose rare rows were not kept.")


async def get_matrix(request: web.Request, query: MatrixQuery) -> Matrix | web.Response:
    """Give the activity matrix and its verdicts, with equal rows merged."""
    window = await query.read(request)
    rows: Counter[tuple[str, frozenset[Component]]] = Counter()
    for outcome, operations, count in select(window.tally, ROW):
        involved = (c if query.by == "operation" else (c[0], None) for c in operations)
        rows[outcome, frozenset(involved)] += count
    columns = sorted({component for _, components in rows for component in components})
    totals = _totals(window.tally)
    matrix = Matrix(
        start=as_moment(window.start_s),
        end=as_moment(window.end_s),
        components=[MatrixColumn(service=name, operation=operation) for name, operation in columns],
        rows=[
            MatrixRow(
                verdict="pass" if outcome == "passed" else "fail",
                masked=outcome == "masked",
                transactions=count,
                involved=[int(column in components) for column in columns],
            )
            for (outcome, components), count in rows.most_common()
        ],
        omitted_transactions=max(0, totals.passed + totals.failed - rows.total()),
    )
    accepts_csv = "text/csv" in request.headers.get("Accept", "")
    if query.format == "csv" or (query.format is None and accepts_csv):
        return web.Response(text=_as_csv(matrix), content_type="text/csv")
    return matrix


def _as_csv(matrix: Matrix) -> str:
    names = (f"{c.service} {c.operation or ''}".strip() for c in matrix.components)
    # A spreadsheet would run a name that starts like a formula.
    header = [f"'{name}" if name.startswith(tuple("=+-@")) else name for name in names]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["verdict", "masked", "transactions", *header])
    writer.writerows([r.verdict, int(r.masked), r.transactions, *r.involved] for r in matrix.rows)
    return text.getvalue()


ROUTES = [
    Route("GET", "/api/v1/ranking", get_ranking, Ranking, RankingQuery),
    Route("GET", "/api/v1/matrix", get_matrix, Matrix, MatrixQuery, other_replies=["text/csv"]),
]
