import asyncio
import os
import signal

import psutil

from meshsleuth.diagnoser.analysis_pool import AnalysisPool
from tests.support.harness import eventually


def test_an_analysis_runs_elsewhere_and_survives_the_loss_of_that_process():
    async def pids():
        pool = AnalysisPool()
        try:
            os.kill(first := await pool.run("os:getpid"), signal.SIGKILL)
            return first, await pool.run("os:getpid")
        finally:
            pool.close()

    assert len({os.getpid(), *asyncio.run(pids())}) == 3


def test_no_process_outlives_a_diagnoser_that_is_killed(mesh):
    mesh.wait_until_ready()
    assert mesh.api("/api/v1/impact", "POST", {"values": [1] * 30, "start_index": 20}).status == 200
    children = psutil.Process(mesh.processes["diagnoser"].pid).children()
    assert children

    mesh.kill("diagnoser")

    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(has_ended, children)))
