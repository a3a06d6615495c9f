import json

import pytest
from openapi_spec_validator import validate

from tests.campaigns.plan_files import marker_fault, write_plan
from tests.support.harness import MESHSLEUTH, Api, Mesh, eventually, fetch, free_port, listens


class Server(Api):
    def __init__(self, folder):
        super().__init__(free_port())
        self.processes = Mesh(folder)

    def start(self):
        command = [*MESHSLEUTH, "campaign", "serve", f"--listen=127.0.0.1:{self.api_port}"]
        self.processes.spawn("server", command)
        eventually(lambda: listens(self.api_port))

    def post(self, path, body, status):
        reply = self.api(f"/api/v1/{path}", "POST", body)
        assert reply.status == status, reply.body
        return reply.json


@pytest.fixture
def server(tmp_path):
    running = Server(tmp_path)
    running.start()
    yield running
    running.processes.__exit__()


def test_plans_and_campaigns_outlive_the_server(server, tmp_path):
    workload = {"command": "while test -e broken; do sleep .05; done"}
    text = write_plan(tmp_path, marker_fault(), workload=workload).read_text()
    assert server.post("plans/validate?live=true", text, 200)["experiments"] == ["trial"]
    assert "plan:1:" in server.post("plans", "name: x", 422)["detail"]
    plan = server.post("plans", text, 201)["id"]
    assert "no experiment" in server.post("campaigns", {"plan": plan, "only": ["x"]}, 422)["detail"]
    campaign = server.post("campaigns", {"plan": plan}, 201)["id"]
    eventually((tmp_path / "broken").exists)
    assert "Another campaign" in server.post("campaigns", {"plan": plan}, 409)["detail"]

    server.processes.kill("server")
    server.start()

    assert server.get(f"plans/{plan}")["text"] == text
    assert server.get("campaigns")["items"][0]["state"] == "running"
    assert server.post(f"campaigns/{campaign}/stop", None, 200)["state"] == "stopped"
    assert not (tmp_path / "broken").exists()
    assert b"<testsuite" in server.api(f"/api/v1/campaigns/{campaign}/report?format=junit").body
    assert server.api(f"/api/v1/plans/{plan}", "DELETE").status == 200
    assert server.get("plans")["items"] == []
    server.post("campaigns", {"plan": plan}, 404)


def test_workers_offers_and_the_guard(server):
    validate(server.api("/openapi.json").json)
    worker = {"name": "east", "host": "east.example", "port": 2222}
    assert fetch(server.api_port, "/api/v1/workers", "POST", worker).status == 401
    assert server.api("/api/v1/workers", headers={"Host": "other.example"}).status == 421
    server.post("workers", worker, 201)
    server.post("workers", worker | {"name": "../x"}, 422)
    assert server.get("workers")["items"] == [server.get("workers/east")]
    assert server.api("/api/v1/workers/east", "DELETE").json["port"] == 2222
    assert server.api("/api/v1/workers/east").status == 404

    kinds = {one["name"]: one["kinds"] for one in server.get("injectors")["items"]}
    assert "partition" in kinds["docker"]
    types = {one["name"]: one["injectors"] for one in server.get("target-types")["items"]}
    assert types["container"] == ["docker", "pumba"]
    assert len(server.get("targets?type=host")["items"]) == 1
    assert "experiments" in json.dumps(server.get("plans/schema"))
