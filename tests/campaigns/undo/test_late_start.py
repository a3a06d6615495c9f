"""The request that starts a fault reaches the diagnoser only after the fault was undone."""

import subprocess

from meshsleuth.campaigns.undo.recovery import recover
from tests.campaigns.plan_files import client_of, write_plan
from tests.support.harness import MESHSLEUTH, fetch
from tests.support.late_requests import HoldingProxy


def test_a_start_that_arrives_after_recovery_is_refused(chain, tmp_path):
    workload = client_of(chain)
    plan = write_plan(tmp_path, {"kind": "abort", "service": "quotes"}, workload=workload)
    with HoldingProxy(chain.mesh.api_port, "POST", "/api/v1/faults") as proxy:
        with subprocess.Popen([*MESHSLEUTH, "campaign", "run", plan, "--url", proxy.url]) as runner:
            is_in_flight = proxy.is_holding.wait(40)
            runner.kill()
        assert is_in_flight
        assert [outcome.error for outcome in recover()] == [None]

        late = proxy.release()

    assert chain.mesh.get("faults")["items"] == []
    assert (late.status, fetch(chain.quotes_door).status) == (409, 200)
