"""What a server's handlers share."""

from aiohttp import web
from redis.asyncio import Redis

from meshsleuth.diagnoser.analysis_pool import AnalysisPool
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.storage.timeline import StepReader

REDIS = web.AppKey("redis", Redis)
ANALYSIS_POOL = web.AppKey("analysis_pool", AnalysisPool)
FAULT_CONTROL = web.AppKey("fault_control", FaultControl)
STEP_READER = web.AppKey("step_reader", StepReader)
PROJECT = web.AppKey[str | None]("project")
