"""What a server's handlers share."""

from aiohttp import web
from redis.asyncio import Redis

from meshsleuth.diagnoser.analysis_pool import AnalysisPool
from meshsleuth.diagnoser.control.faults import FaultControl

REDIS = web.AppKey("redis", Redis)
ANALYSIS_POOL = web.AppKey("analysis_pool", AnalysisPool)
FAULT_CONTROL = web.AppKey("fault_control", FaultControl)
