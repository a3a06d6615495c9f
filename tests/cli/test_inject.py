import json

from tests.support.harness import run_cli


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
