from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from meshsleuth.campaigns.plans.preparation import prepare
from meshsleuth.campaigns.plans.scaffold import ScaffoldOptions, scaffold_plan
from meshsleuth.campaigns.plans.source import PlanSource
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.services import Edge, OperationTraffic, Service
from meshsleuth.contracts.faults.spec import FaultSpec
from meshsleuth.contracts.protocols.registry import PROTOCOLS
from meshsleuth.injectors.base import Stack
from meshsleuth.injectors.connectors import Local
from meshsleuth.injectors.mesh import MeshFault

DROPS = "drops connections and refuses new ones"


def service(name, *operations):
    """Each operation is its name, its protocol and its count of calls."""
    traffic = [
        OperationTraffic(name=op, protocols=[protocol], calls=n, failed_calls=0, background_calls=0)
        for op, protocol, n in operations
    ]
    return Service.model_construct(name=name, sidecars=1, operations=traffic, containers=[name])


def plan_for(folder, *services):
    edges = [Edge.model_construct(caller="web", callee=one.name, calls=1) for one in services]
    answer = SimpleNamespace(edges=edges, items=services)
    diagnoser = SimpleNamespace(get=lambda *_, **__: answer, url="http://127.0.0.1:1")
    stack = Stack(Local(None, folder), diagnoser, "shop")
    text = scaffold_plan(stack, ScaffoldOptions(folder, None, "http://127.0.0.1:8080", 1, 15))
    prepare(PlanSource(text, "plan.yaml", folder), None)
    return text


def experiments_in(text):
    return {one["name"]: one for one in YAML(typ="safe").load(text)["experiments"]}


@pytest.mark.parametrize(
    ("operations", "failures"),
    [
        pytest.param([], ["answers 503"], id="never-called"),
        pytest.param([("GET /", "http", 9)], ["answers 503"], id="http"),
        pytest.param([("GET /", "fastcgi", 9)], ["answers 503"], id="php"),
        pytest.param([("tcp 5432", "tcp", 9)], ["resets connections"], id="unread"),
        pytest.param(
            [("connect", "postgres", 10), ("SELECT orders", "postgres", 300)],
            ["reports deadlocks", DROPS],
            id="pool",
        ),
        pytest.param(
            [("connect", "mysql", 100), ("SELECT posts", "mysql", 3000)],
            ["reports deadlocks", "has too many connections"],
            id="a-login-for-each-request",
        ),
        pytest.param(
            [("tcp 5432", "tcp", 900), ("SELECT orders", "postgres", 9)],
            ["reports deadlocks", DROPS],
            id="some-clients-use-tls",
        ),
        pytest.param([("GET", "redis", 9)], ["says it is unavailable", DROPS], id="redis"),
        pytest.param([("find orders", "mongodb", 9)], ["reports timeouts"], id="mongodb"),
        pytest.param([("publish orders", "kafka", 9)], ["reports timeouts"], id="kafka"),
        pytest.param(
            [("publish orders", "amqp", 9), ("GET /api/health", "http", 0)],
            ["says it is unavailable", DROPS],
            id="broker-with-a-health-check",
        ),
        pytest.param(
            [("process mail", "amqp", 2), ("process orders", "amqp", 9)],
            ["loses acknowledgements"],
            id="consumer",
        ),
        pytest.param(
            [("task shop.send_receipt", "redis", 9)],
            ["loses its broker connection"],
            id="celery-on-redis",
        ),
        pytest.param(
            [("GET /", "http", 9), ("process orders", "kafka", 90)],
            ["answers 503", "loses its broker connection in process orders"],
            id="server-and-consumer",
        ),
    ],
)
def test_a_service_gets_the_faults_that_its_protocol_can_have(tmp_path, operations, failures):
    experiments = experiments_in(plan_for(tmp_path, service("one", *operations)))

    assert list(experiments) == ["answers slowly", *failures]
    seen = [PROTOCOLS[protocol] for _, protocol, _ in operations]
    for fault in (fault for one in experiments.values() for fault in one["faults"]):
        del fault["injector"]
        spec = FaultSpec.model_validate(MeshFault(service="one", **fault).spec())
        spec.require_a_protocol_to_hit(seen, "it has had only")


def test_like_services_share_an_experiment_and_a_worker_may_be_stopped(tmp_path):
    text = plan_for(
        tmp_path,
        service("db", ("SELECT orders", "postgres", 9)),
        service("blog-db", ("SELECT posts", "mysql", 9)),
        service("worker", ("process orders", "amqp", 9)),
    )

    assert experiments_in(text)["reports deadlocks"]["matrix"] == {"service": ["db", "blog-db"]}
    uncommented = text.replace("\n#  ", "\n  ")
    assert "worker" in experiments_in(uncommented)["is stopped"]["matrix"]["service"]


@pytest.mark.parametrize("queue", ["{id}", "celery@{id}.pidbox", "a:b#c", "${HOME}", "it's,[x]"])
def test_any_name_of_a_queue_gives_a_valid_plan(tmp_path, queue):
    plan_for(tmp_path, service("worker", ("GET /", "http", 9), (f"process {queue}", "amqp", 9)))


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("kind: abort, error: dedlock", "should be one of unavailable, deadlock"),
        ("kind: lose_reply, error: deadlock", "only a fault of kind 'abort' takes it"),
        ("kind: abort, operation: task shop.send", "cannot hit"),
    ],
)
def test_a_plan_with_an_impossible_error_is_refused(tmp_path, keys, problem):
    text = plan_for(tmp_path, service("db")).replace("kind: abort", keys)

    with pytest.raises(UserError, match=problem):
        prepare(PlanSource(text, "plan.yaml", tmp_path), None)
