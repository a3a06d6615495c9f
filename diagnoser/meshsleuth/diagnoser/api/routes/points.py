"""The injection points of a Java service."""

from typing import Literal

from aiohttp import web
from pydantic import Field

from meshsleuth.common.files.csv_output import csv_text
from meshsleuth.common.web.models import Input
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.points import PointRow, Points
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.control.injection_points import read_points


class PointsQuery(Input):
    service: str
    reached: bool = Field(False, description="Only those that were reached.")
    prefix: str = Field("", description="Only those whose name starts with this.")
    format: Literal["json", "csv"] = "json"


async def get_points(request: web.Request, query: PointsQuery) -> Points | web.Response:
    """List each checked exception that a loaded method declares."""
    listing = await read_points(request.app[REDIS], query.service)
    rows = [
        PointRow(point=p.name, reached=p.reached, injected=p.injected, problem=p.problem or None)
        for p in listing.points
        if p.name.startswith(query.prefix) and (p.reached or not query.reached)
    ]
    if query.format == "csv":
        table = [list(PointRow.model_fields), *(row.model_dump().values() for row in rows)]
        return web.Response(text=csv_text(table), content_type="text/csv")
    return Points(items=rows, skipped_classes=listing.skipped)


ROUTES = [
    Route("GET", "/api/v1/points", get_points, Points, PointsQuery, other_replies=["text/csv"])
]
