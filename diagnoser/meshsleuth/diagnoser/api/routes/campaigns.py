"""Copies of campaigns' results, for the dashboard. The runner's archive holds the originals."""

from collections import Counter
from typing import Literal

from aiohttp import web
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, JsonValue

from meshsleuth.common.web.models import Page
from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.storage.posted_results import PostedResults

MAX_CAMPAIGNS = 50
MAX_RESULT_BYTES = 2**20

type Outcome = Literal["survived", "failed", "not_applied", "no_data"]


class _Part(BaseModel):
    """Takes what `campaign run --json` prints, and keeps what the dashboard shows."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, defer_build=True)


class UsersSaw(_Part):
    requests: int | None = None
    error_share: float | None = None
    latency_p95_ms: float | None = None


class AppliedFault(_Part):
    injector: str
    fault: dict[str, JsonValue]
    proof: str = ""


class RunDiagnosis(_Part):
    summary: str
    found: bool | None = None


class RunImpact(_Part):
    service: str
    metric: str
    verdict: Literal["impact", "no_impact", "no_data"]
    predicted: float | None = None
    observed: float | None = None


class ExperimentRun(_Part):
    number: int
    verdict: Outcome
    golden: UsersSaw | None = None
    faulted: UsersSaw | None = None
    faults: list[AppliedFault] = []
    recovered: bool | None = None
    recovery_s: float | None = None
    diagnosis: RunDiagnosis | None = None
    impact: list[RunImpact] = []


class Experiment(_Part):
    name: str
    verdict: Outcome
    reason: str = ""
    calls_hit: int | None = None
    runs: list[ExperimentRun] = []


class _Heading(_Part):
    id: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=200)
    name: str = Field(max_length=1000)
    state: Literal["running", "finished", "stopped", "interrupted"] = "finished"
    verdict: Outcome
    started_at: AwareDatetime


class CampaignResult(_Heading):
    error: str | None = None
    experiments: list[Experiment]


class CampaignListing(_Heading):
    outcomes: dict[str, int] = Field(description="How many experiments had each verdict.")


_KEPT = PostedResults(CampaignListing, keys.CAMPAIGNS, keys.CAMPAIGN_RESULTS, MAX_CAMPAIGNS)


async def get_campaigns(request: web.Request) -> Page[CampaignListing]:
    """List the campaigns whose results were posted, newest first."""
    return Page[CampaignListing](items=await _KEPT.newest_first(request.app[REDIS]))


async def post_campaign(request: web.Request, result: CampaignResult) -> CampaignListing:
    """Keep a campaign's result, in the place of one with its id. The newest 50 stay."""
    for run in (run for experiment in result.experiments for run in experiment.runs):
        run.impact = [row for row in run.impact if row.verdict == "impact"]
    if len(whole := result.model_dump_json().encode()) > MAX_RESULT_BYTES:
        raise ProblemError(413, "The result is over 1 MiB. Leave out its experiments' runs.")
    outcomes = Counter[str](experiment.verdict for experiment in result.experiments)
    listing = CampaignListing(**result.model_dump(exclude={"experiments"}), outcomes=outcomes)
    await _KEPT.put(request.app[REDIS], listing, whole)
    return listing


async def get_campaign(request: web.Request) -> CampaignResult:
    """Give one campaign's result, with only those impacts that are significant."""
    if stored := await _KEPT.get(request.app[REDIS], request.match_info["id"]):
        return CampaignResult.model_validate_json(stored)
    raise ProblemError(404, "This campaign is not kept here. Try `meshsleuth campaign show ID`.")


ROUTES = [
    Route("GET", "/api/v1/campaigns", get_campaigns, Page[CampaignListing]),
    Route(
        "POST", "/api/v1/campaigns", post_campaign, CampaignListing, body=CampaignResult, status=201
    ),
    Route("GET", "/api/v1/campaigns/{id}", get_campaign, CampaignResult),
]
