import json

import pytest

from tests.support.harness import eventually, run_cli
from tests.support.stacks import BASE_IMAGE, DOCKER_MARKS, POSTGRES_IMAGE, Stack, docker

pytestmark = DOCKER_MARKS


def an_injected_database_error_ranks_first(stack, host, project):
    stack.cli("inject", "abort", "db", "--error=deadlock", "--operation=INSERT orders", project)
    # The planted bug goes on, and fails half as many requests. Enough of them tell the two apart.
    stack.cli("load", host, project, "--users=8", "--requests=400")

    def ranks_first():
        (first, *_) = stack.get("ranking?window=6s")["ranking"]
        assert (first["service"], first["operation"]) == ("db", "INSERT orders")
        return first

    assert "deadlock detected" in eventually(ranks_first, timeout_s=10)["why"]
    stack.cli("faults", "--clear", project)


@pytest.mark.timeout(420)  # It builds ten images and runs four experiments.
def test_the_demo_runs_as_a_compose_stack_and_shows_its_bug_and_its_weak_spots(tmp_path):
    images = {"PYTHON_IMAGE": BASE_IMAGE, "POSTGRES_IMAGE": POSTGRES_IMAGE}
    with Stack(tmp_path, compose="legacy", DEMO_FAULT="wrong-state", **images) as stack:
        assert run_cli("demo", "--copy-to", stack.folder).returncode == 0
        assert "meshsleuth" not in (stack.folder / "compose.yaml").read_text().lower()
        stack.watch("up")
        stack.wait_for_answer("/market")

        host, project = f"--host=http://127.0.0.1:{stack.port}", f"--project={stack.name}"
        stack.cli("load", host, project, "--users=4", "--requests=150")

        (first, *_) = json.loads(stack.cli("rank", "--json", project).stdout)["ranking"]
        assert (first["service"], first["operation"]) == ("accounts", "POST /accounts/{id}/wallet")
        assert set(stack.sidecar_counts().values()) == {1}
        statements = {one["name"]: one for one in stack.service("db")["operations"]}
        for name in ("connect", "INSERT orders", "UPDATE orders"):
            assert statements[name]["protocols"] == ["postgres"]
            assert statements[name]["calls"] > statements[name]["failed_calls"] == 0

        an_injected_database_error_ranks_first(stack, host, project)

        stack.cli("campaign", "init", project, "--seconds=2", "--users=4", "-o", "plan.yaml")
        # In so short a run, a fault on a fifth of the calls might hit none.
        plan = (stack.folder / "plan.yaml").read_text()
        stack.write("plan.yaml", plan.replace("percent: 20", "percent: 60"))
        expected = {
            "answers slowly [quotes]": "survived",
            "answers 503 [auth]": "failed",
            "reports deadlocks [db]": "failed",
            "drops connections and refuses new ones [db]": "failed",
        }
        chosen = [f"--only={name}" for name in expected]
        done = stack.cli("campaign", "run", "plan.yaml", project, "--json", *chosen, expect=1)
        experiments = json.loads(done.stdout)["experiments"]
        assert {one["name"]: one["verdict"] for one in experiments} == expected, done.stdout
    docker("rmi", *docker("images", "--format={{.Repository}}", f"{stack.name}*").split())
