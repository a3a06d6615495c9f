import json
import subprocess

from tests.support.harness import MESHSLEUTH, TOKEN, run_cli
from tests.support.late_requests import HoldingProxy


def test_inject_takes_a_servers_error_and_a_lost_reply(mesh):
    mesh.add_sidecar("db", app=mesh.redis_port)
    mesh.wait_until_ready()

    deadlock = json.loads(mesh.cli("inject", "abort", "db", "--error=deadlock", "--json").stdout)
    lost = mesh.cli("inject", "lose_reply", "db", "--operation=COMMIT")
    refused = mesh.cli("inject", "abort", "db", "--error=deadlock", "--operation=GET /")

    assert (deadlock["error"], deadlock["effect"]) == ("deadlock", "abort with deadlock")
    assert "lose the reply, 100% of calls to db COMMIT" in lost.stdout, lost.stderr
    assert refused.returncode == 2
    assert "--error: " in refused.stderr
    assert "Use unavailable or timeout" in refused.stderr


def test_the_help_keeps_each_kind_apart_from_its_description():
    assert "lose_reply  Let the service" in run_cli("inject", "--help").stdout


def test_a_measurement_that_is_stopped_as_its_fault_starts_leaves_no_fault(chain, monkeypatch):
    monkeypatch.setenv("MESHSLEUTH_TOKEN", TOKEN)
    with HoldingProxy(chain.mesh.api_port, "POST", "/api/v1/faults") as proxy:
        arguments = ["inject", "abort", "quotes", "--baseline=1ms", f"--url={proxy.url}"]
        with subprocess.Popen([*MESHSLEUTH, *arguments]) as command:
            proxy.is_holding.wait(40)
            command.terminate()

        assert (proxy.release().status, chain.mesh.get("faults")["items"]) == (409, [])
