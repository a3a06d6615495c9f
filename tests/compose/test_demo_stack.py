import json

import pytest

from tests.support.harness import run_cli
from tests.support.stacks import BASE_IMAGE, DOCKER_MARKS, Stack, docker

pytestmark = DOCKER_MARKS


@pytest.mark.timeout(420)  # It builds ten images and runs two experiments.
def test_the_demo_runs_as_a_compose_stack_and_shows_its_bug_and_its_weak_spots(tmp_path):
    environment = {"PYTHON_IMAGE": BASE_IMAGE, "DEMO_FAULT": "wrong-state"}
    with Stack(tmp_path, compose="legacy", **environment) as stack:
        assert run_cli("demo", "--copy-to", stack.folder).returncode == 0
        assert "meshsleuth" not in (stack.folder / "compose.yaml").read_text().lower()
        stack.watch("up")
        stack.wait_for_answer("/market")

        host, project = f"--host=http://127.0.0.1:{stack.port}", f"--project={stack.name}"
        stack.cli("load", host, project, "--users=4", "--requests=150")

        (first, *_) = json.loads(stack.cli("rank", "--json", project).stdout)["ranking"]
        assert (first["service"], first["operation"]) == ("accounts", "POST /accounts/{id}/wallet")
        assert set(stack.sidecar_counts().values()) == {1}

        stack.cli("campaign", "init", project, "--seconds=2", "--users=4", "-o", "plan.yaml")
        chosen = ["--only=answers slowly [quotes]", "--only=answers 503 [auth]"]
        done = stack.cli("campaign", "run", "plan.yaml", project, "--json", *chosen, expect=1)
        experiments = json.loads(done.stdout)["experiments"]
        assert [one["verdict"] for one in experiments] == ["survived", "failed"], done.stdout
    docker("rmi", *docker("images", "--format={{.Repository}}", f"{stack.name}*").split())
