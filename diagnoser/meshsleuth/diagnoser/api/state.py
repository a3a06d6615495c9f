"""What a server's handlers share."""

from aiohttp import web
from redis.asyncio import Redis

from meshsleuth.diagnoser.analysis_pool import AnalysisPool

REDIS = web.AppKey("redis", Redis)
ANALYSIS_POOL = web.AppKey("analyst", AnalysisPool)
