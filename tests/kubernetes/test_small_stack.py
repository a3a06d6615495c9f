"""One attached namespace, which each test leaves as it found it."""

import json
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest

from meshsleuth.contracts.api.client import Client
from tests.support.cluster import (
    CLUSTER_MARKS,
    NODES,
    Namespace,
    call,
    evidence_of,
    kubectl,
    on_node,
    traffic,
)
from tests.support.harness import MESHSLEUTH, eventually, run_cli

pytestmark = CLUSTER_MARKS


@pytest.fixture(scope="module")
def _attached(tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("small")) as namespace:
        namespace.start_small_stack()
        namespace.cli("attach", "--workers=2")
        namespace.web = namespace.address_of("web")
        yield namespace


@pytest.fixture
def stack(_attached):
    _attached.settle()
    _attached.wait_for_sidecars()
    eventually(lambda: call(_attached.web, "/quote") == call(_attached.web, "/stock") == 200)
    return _attached


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def name_of(pod):
    return pod["metadata"]["name"]


def in_pod(stack, app, script):
    pod = name_of(stack.pods(app)[0])
    return stack.kubectl("exec", pod, "-c", "app", "--", "python3", "-c", script)


def test_calls_reach_the_workloads_behind_services_and_probes_are_background(stack):
    start = stack.now()
    assert {call(stack.web, path) for path in ["/quote", "/stock"] * 20} == {200}

    def edges():
        found = stack.get("topology", start=start)["edges"]
        return {(e["caller"], e["callee"]): e["calls"] for e in found if e["calls"] >= 20}

    expected = {(None, "web"), ("web", "quotes"), ("web", "store")}
    eventually(lambda: set(edges()) == expected)
    probes = eventually(lambda: stack.services()["store"]["operations"])
    assert [(one["calls"], bool(one["background_calls"])) for one in probes[:1]] == [(0, True)]
    assert probes[0]["name"] == "GET /alive"
    assert {pod["spec"]["nodeName"] for pod in stack.pods("quotes")} == {"node-1", "node-2"}
    assert stack.get("ranking", start=start)["status"] == "healthy"


def test_a_pod_is_measured_as_the_sum_of_its_containers(stack):
    def latest(service, metric):
        return stack.get("series", service=service, metric=metric, window="5s")["items"][-3][
            "value"
        ]

    eventually(lambda: latest("web", "cpu_cores") is not None)
    assert 2e6 < eventually(lambda: latest("store", "memory_bytes")) < 64 * 2**20
    assert eventually(lambda: latest("web", "threads")) >= 2


def test_one_bad_pod_of_three_is_named_with_its_logged_exception(stack):
    bad, start = stack.pods("quotes")[1], stack.now()
    call(address := f"{bad['status']['podIP']}:8000", "/break")
    try:
        with traffic(stack.web, "/quote"):
            first = stack.top_suspect(
                start, "quotes", lambda one: one["instances"] and "KeyError" in evidence_of(one)
            )
    finally:
        call(address, "/mend")
    assert first["instances"] == [name_of(bad)]
    said = stack.cli("rank", "--by=instance", f"--start={start}", COLUMNS="200").stdout
    assert name_of(bad) in said
    example = re.search(r"Example: meshsleuth (show .*)", said)[1]
    assert "quotes" in run_cli(*example.split(), env=stack.environment()).stdout


def test_a_service_that_never_had_an_endpoint_still_refuses_and_is_blamed(stack):
    connect = "import socket; print(socket.socket().connect_ex(('rates', 80)))"
    assert in_pod(stack, "web", connect) == "111"
    start = stack.now()
    with traffic(stack.web, "/rate", "/quote"):
        first = stack.top_suspect(start, "rates")
    assert "its Service rates has no endpoint: its selector matches no pod" in evidence_of(first)


def test_a_service_of_another_namespace_still_refuses(stack):
    """An init container that waits for a database relies on this."""
    address = stack.address_of("rates").replace(":80", "")
    neighbour = str(ip_address(int(ip_address(address)) ^ 1))
    options = [f"--clusterip={neighbour}", "--tcp=5432"]
    kubectl("create", "service", "clusterip", "db", "-n", stack.own, *options)
    connect = f"import socket; print(socket.socket().connect_ex(('{neighbour}', 5432)))"
    assert eventually(lambda: in_pod(stack, "web", connect) == "111", 20)


def test_a_jobs_first_connection_is_carried_and_its_sidecar_lets_it_finish(stack):
    script = f"import urllib.request as r; r.urlopen('http://{stack.web}/job')"
    container = {"name": "app", "image": "meshsleuth-demo", "imagePullPolicy": "Never"}
    container["command"] = ["python3", "-c", script]
    pod = {"restartPolicy": "Never", "containers": [container]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "report"}}
    start = stack.now()
    stack.kubectl(
        "create", "-f", "-", given=json.dumps(job | {"spec": {"template": {"spec": pod}}})
    )
    try:
        stack.kubectl("wait", "--for=condition=Complete", "job/report")
        eventually(lambda: "report" in stack.get("topology", start=start)["services"])
    finally:
        stack.kubectl("delete", "job", "report", "--cascade=foreground")
    eventually(lambda: "report" not in stack.services(window="1s"))


def test_a_headless_service_that_is_scaled_to_nothing_is_blamed(stack):
    stack.kubectl("scale", "statefulset/store", "--replicas=0")
    try:
        eventually(lambda: not stack.pods("store"))
        start = stack.now()
        with traffic(stack.web, "/stock"):
            first = stack.top_suspect(start, "store", lambda one: "scaled to 0" in evidence_of(one))
    finally:
        stack.kubectl("scale", "statefulset/store", "--replicas=1")
    assert "store was scaled from 1 to 0 replicas" in evidence_of(first)


def test_a_memory_kill_is_found_with_its_limit(stack):
    start = stack.now()
    call(f"{stack.pods('store')[0]['status']['podIP']}:8000", "/grow")
    stack.top_suspect(start, "store", lambda one: "at its limit of 64 MiB" in evidence_of(one))


def test_a_rollout_fails_no_request_and_stands_beside_the_next_failure(stack):
    with traffic(stack.web, "/quote") as outcomes:
        stack.kubectl("rollout", "restart", "deployment/quotes")
        stack.settle()
    assert set(outcomes) == {200}
    stack.wait_for_sidecars()
    start = stack.now()
    stack.cli("inject", "abort", "quotes", "--max-count=8")
    # The kubelet's probes, three a second, neither fail nor use up the count.
    assert [call(stack.web, "/quote") for _ in range(9)] == [502] * 8 + [200]
    first = stack.top_suspect(start, "quotes")
    assert "quotes was rolled out" in evidence_of(first)
    assert "deleted" not in evidence_of(first)


def test_an_eviction_is_an_event(stack):
    start = stack.now()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "store-0"}}
    path = f"/api/v1/namespaces/{stack.name}/pods/store-0/eviction"
    with traffic(stack.web, "/stock"):
        kubectl("create", "--raw", path, "-f", "-", given=json.dumps(eviction))
        stack.top_suspect(start, "store", lambda one: "store-0 was evicted" in evidence_of(one))


def test_a_forwarded_port_is_an_entry_and_the_pods_own_call_is_not(stack):
    start = stack.now()
    own_call = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8000/own').status)"
    assert in_pod(stack, "web", own_call) == "200"
    with running("kubectl", "-n", stack.name, "port-forward", "service/web", ":8000") as forward:
        address = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
        assert [call(address, "/forwarded") for _ in range(5)] == [200] * 5

    def operations():
        found = {
            one["name"]: one["calls"] for one in stack.services(start=start)["web"]["operations"]
        }
        return found["GET /forwarded"] == 5 and found

    assert "GET /own" not in eventually(operations)


def test_the_stack_reaches_neither_redis_nor_the_api_without_a_secret(stack):
    script = f"""
import socket, http.client
redis = socket.create_connection(("redis.{stack.own}", 6379)); redis.sendall(b"KEYS *\\r\\n")
api = http.client.HTTPConnection("diagnoser.{stack.own}", 7070)
api.request("GET", "/api/v1/ranking")
print(redis.recv(7).decode(), api.getresponse().status)"""
    assert in_pod(stack, "web", script) == "-NOAUTH 401"
    # Nor can it read the password off its own network: no sidecar talks to Redis from there.
    sockets = in_pod(stack, "quotes", "print(open('/proc/net/tcp').read())")
    assert f":{6379:04X} " not in sockets


def test_our_accounts_can_only_read_and_no_secret(stack):
    for account in ("attacher", "controller"):
        for namespace in (stack.name, stack.own):
            who = f"--as=system:serviceaccount:{stack.own}:{account}"
            rules = kubectl("auth", "can-i", "--list", "--no-headers", who, "-n", namespace)
            own = [line for line in rules.splitlines() if "selfsubject" not in line]
            assert not re.search("secrets|create|patch|update|delete", "\n".join(own))


def test_pods_that_cannot_have_a_sidecar_are_left_alone_and_listed(stack):
    container = {"image": "meshsleuth-demo", "imagePullPolicy": "Never", "command": ["sleep", "99"]}
    specs = {
        "on-host": {"hostNetwork": True, "containers": [container | {"name": "app"}]},
        "meshed": {"containers": [container | {"name": "istio-proxy"}]},
    }
    for name, spec in specs.items():
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        stack.kubectl("apply", "-f", "-", given=json.dumps(pod))
    try:
        stack.kubectl("wait", "--for=condition=Ready", *(f"pod/{name}" for name in specs))
        eventually(lambda: all(stack.services()[name]["containers"] for name in specs))
        said = " ".join(stack.cli("status").stdout.split())
        assert "on-host has no sidecar: it uses the host's network" in said
        assert "meshed has no sidecar: Istio already intercepts its traffic" in said
        assert len(stack.tables()) == 5
    finally:
        stack.kubectl("delete", "pod", *specs, "--grace-period=1")


def test_open_keeps_its_port_until_it_is_interrupted(stack):
    with running(*MESHSLEUTH, "open", "--print", f"--namespace={stack.name}") as command:
        link = urlsplit(command.stdout.readline().strip())
        assert call(link.netloc, "/") == 200
        (client := Client(f"http://{link.netloc}")).token = stack.cli("token").stdout.strip()
        assert "/api/v1/ranking" in client.get("/openapi.json")["paths"]
        command.send_signal(signal.SIGINT)
        assert command.wait() == 0
    with socket.socket() as probe:
        assert probe.connect_ex((link.hostname, link.port))


def requests_to(stack, path, count=30):
    return f"for i in $(seq {count}); do curl -s -o /dev/null http://{stack.web}{path}; done"


def test_check_and_explore_work_through_their_own_forward(stack):
    # The pytest plug-in in the command needs the address and the token.
    asks = 'curl -sf -H "Authorization: Bearer $MESHSLEUTH_TOKEN" $MESHSLEUTH_URL/api/v1/faults'
    stack.cli("check", last=["--", "sh", "-c", f"{requests_to(stack, '/quote')}; {asks}"])
    command = f"--command={requests_to(stack, '/quote', 10)}"
    done = stack.cli("explore", command, "--max-wait=3s", "--json")
    (row,) = json.loads(done.stdout)["dependencies"]
    assert (row["callee"]["service"], row["dependency"]) == ("quotes", "hard")
    assert "Context: test" in done.stderr


def test_a_campaign_deletes_a_pod_and_scales_a_workload_and_puts_both_back(stack):
    before = {name_of(pod) for pod in stack.pods("quotes")}
    loop = f"while :; do curl -s -m 2 http://{stack.web}/quote; sleep 0.05; done"
    plan = {
        "workload": {"command": ["sh", "-c", loop], "duration": "3s"},
        "expect": {"error_share": {"max": 0.01}},
        "collect": [{"type": "logs", "services": ["web"]}],
        "experiments": [
            {"name": name, "faults": {"injector": "kubernetes", "service": "quotes", **fault}}
            for name, fault in {
                "one": {"kind": "delete_pod"},
                "all": {"kind": "scale", "to": 0},
            }.items()
        ],
    }
    (stack.folder / "plan.yaml").write_text(json.dumps(plan))
    done = stack.cli("campaign", "run", "plan.yaml", "--json", expect=1)
    results = {one["name"]: one["verdict"] for one in json.loads(done.stdout)["experiments"]}
    assert results == {"one": "survived", "all": "failed"}, done.stdout
    assert "Context: test" in done.stderr
    after = {name_of(pod) for pod in stack.pods("quotes")}
    assert (len(after), after & before) == (3, set())
    assert ".app.log" in done.stdout


def test_record_restarts_every_pod_before_a_run(stack):
    before = {pod["metadata"]["uid"] for pod in stack.pods()}
    command = f"--command={requests_to(stack, '/quote', 50)}; sleep 3"
    stack.cli("record", "--build=v1", "--runs=1", "--restart", command, "-o", "v1.json")
    assert not before & {pod["metadata"]["uid"] for pod in stack.pods()}
    recorded = (stack.folder / "v1.json").read_text()
    assert f'"memory_limit_bytes":{64 * 2**20}' in recorded


@pytest.mark.parametrize(
    ("role", "way"),
    [
        *((role, "killed") for role in ("launcher", "attacher", "controller", "diagnoser")),
        ("redis", "deleted"),
        ("launcher", "deleted"),
    ],
)
def test_losing_our_pods_stops_no_new_connection_and_all_comes_back(stack, role, way):
    def containers():
        found = json.loads(kubectl("get", "pods", "-n", stack.own, chosen, "-o=json"))["items"]
        return {
            status["containerID"].rpartition("/")[2]: pod["spec"]["nodeName"]
            for pod in found
            for status in pod["status"].get("containerStatuses", ())
            if status["ready"]
        }

    def kill():
        for container, node in before.items():
            on_node(node, *tasks, "kill", "--signal=KILL", container)
        running = re.compile(rf"({'|'.join(before)}) +\d+ +RUNNING")
        eventually(lambda: not any(running.search(on_node(n, *tasks, "ls")) for n in NODES))

    chosen, tasks = f"--selector=meshsleuth.role={role}", ["ctr", "-n", "k8s.io", "tasks"]
    before = containers()
    # The connections that a killed sidecar is carrying end with it, so the traffic comes after.
    if carries_traffic := (role, way) == ("launcher", "killed"):
        kill()
    with traffic(stack.web, "/quote", "/stock") as outcomes:
        if way == "deleted":
            kubectl("delete", "pods", "-n", stack.own, chosen)
        elif not carries_traffic:
            kill()
        eventually(lambda: len(containers().keys() - before) == len(before))
        eventually(lambda: call(urlsplit(stack.client.url).netloc, "/readyz") == 200)
        eventually(lambda: stack.get("services")["attacher"] == "live" and len(stack.tables()) == 5)
        stack.wait_for_sidecars()
    log = stack.kubectl("logs", "deployment/web", "-c", "app", "--since=60s").splitlines()
    assert set(outcomes) == {200}, (outcomes, [line for line in log if "unanswered" in line][-5:])
    start = stack.now()
    with traffic(stack.web, "/quote"):
        eventually(lambda: stack.services(start=start)["quotes"]["calls"] > 10)
