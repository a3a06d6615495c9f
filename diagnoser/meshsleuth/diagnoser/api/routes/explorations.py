"""Copies of what `meshsleuth explore` found, for the dashboard."""

from datetime import UTC, datetime

from aiohttp import web
from pydantic import BaseModel

from meshsleuth.common.web.models import Page
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.exploration import Exploration
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.storage.posted_results import PostedResults

MAX_EXPLORATIONS = 10
MAX_RESULT_BYTES = 4 * 2**20


class ExplorationListing(BaseModel):
    id: str
    started_at: datetime
    summary: str


_KEPT = PostedResults(
    ExplorationListing, keys.EXPLORATIONS, keys.EXPLORATION_RESULTS, MAX_EXPLORATIONS
)


async def get_explorations(request: web.Request) -> Page[ExplorationListing]:
    """List the explorations whose results were posted, newest first."""
    return Page[ExplorationListing](items=await _KEPT.newest_first(request.app[REDIS]))


async def post_exploration(request: web.Request, result: Exploration) -> ExplorationListing:
    """Keep what `explore --json` prints, in the place of a copy of it. The newest 10 stay."""
    if len(whole := result.model_dump_json().encode()) > MAX_RESULT_BYTES:
        raise ProblemError(413, "The result is over 4 MiB. Explore fewer endpoints at a time.")
    started_at = result.started_at.astimezone(UTC)
    listing = ExplorationListing(
        id=f"{started_at:%Y%m%d-%H%M%S}", started_at=started_at, summary=result.summary
    )
    await _KEPT.put(request.app[REDIS], listing, whole)
    return listing


async def get_exploration(request: web.Request) -> Exploration:
    """Give one exploration's result."""
    if stored := await _KEPT.get(request.app[REDIS], request.match_info["id"]):
        return Exploration.model_validate_json(stored)
    raise ProblemError(404, "This exploration is not kept. Run `meshsleuth explore` again.")


ROUTES = [
    Route("GET", "/api/v1/explorations", get_explorations, Page[ExplorationListing]),
    Route(
        "POST",
        "/api/v1/explorations",
        post_exploration,
        ExplorationListing,
        body=Exploration,
        status=201,
    ),
    Route("GET", "/api/v1/explorations/{id}", get_exploration, Exploration),
]
