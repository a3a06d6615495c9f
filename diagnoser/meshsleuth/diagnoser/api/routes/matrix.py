"""The activity matrix behind Ochiai."""

from collections import Counter
from datetime import datetime
from typing import Literal

from aiohttp import web
from pydantic import BaseModel, Field

from meshsleuth.common.files.csv_output import csv_text
from meshsleuth.common.web.routing import Route
from meshsleuth.diagnoser.api.window_query import WindowQuery
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.answer.report import totals_of
from meshsleuth.diagnoser.storage.windows import as_moment


class MatrixQuery(WindowQuery):
    by: Literal["operation", "service"] = "operation"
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
    window = await query.read(request, rows=True)
    rows: Counter[tuple[str, frozenset[Component]]] = Counter()
    for outcome, operations, count in window.tally.rows():
        involved = (c if query.by == "operation" else (c[0], None) for c in operations)
        rows[outcome, frozenset(involved)] += count
    columns = sorted({component for _, components in rows for component in components})
    totals = totals_of(window.tally)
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
    rows = ([r.verdict, int(r.masked), r.transactions, *r.involved] for r in matrix.rows)
    return csv_text([["verdict", "masked", "transactions", *names], *rows])


ROUTES = [
    Route("GET", "/api/v1/matrix", get_matrix, Matrix, MatrixQuery, other_replies=["text/csv"]),
]
