"""What pods, Services and their changes mean. No cluster is needed."""

import pytest

from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.control_plane import failures
from meshsleuth.kubernetes.controller.history import NamespaceHistory
from meshsleuth.kubernetes.controller.services import service_networks, virtual_services
from meshsleuth.platforms.assignment import Assignment
from tests.kubernetes.objects import changed, pod, with_sidecar


def leaving(one, **status):
    return changed(one, {"deletionTimestamp": "now"}, status)


def ended(code, run, reason="Error"):
    return {"terminated": {"exitCode": code, "containerID": run, "reason": reason}}


def workload(replicas=2, image="web:1"):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"image": image}]}}
    return {"metadata": {"name": "web"}, "spec": {"replicas": replicas, "template": template}}


@pytest.mark.parametrize(
    ("owner", "labels", "service"),
    [
        (("ReplicaSet", "web-api-5d"), {"pod-template-hash": "5d"}, "web-api"),
        (("ReplicaSet", "web-7f"), {"rollouts-pod-template-hash": "7f"}, "web"),
        (("ReplicaSet", "web-v2"), {}, "web-v2"),
        (("StatefulSet", "db-2024"), {}, "db-2024"),
        (("Job", "report-29345678"), {}, "report"),
        (("Job", "migrate-2"), {}, "migrate-2"),
        (None, {}, "alone"),
    ],
)
def test_a_service_is_named_after_its_workload(owner, labels, service):
    assert pods.service_of(pod("alone", owner, labels)) == service


@pytest.mark.parametrize(
    ("ready", "expected"),
    [
        pytest.param({"status": "True"}, ["first", "second"], id="ready"),
        pytest.param(
            {"status": "False", "reason": "ContainersNotReady"}, ["first", "second"], id="unready"
        ),
        pytest.param({"status": "False"}, [], id="node-down"),
    ],
)
def test_a_pod_runs_unless_its_node_is_down(ready, expected):
    def with_readiness(name, condition):
        return changed(
            pod(name, nodeName="one"), status={"conditions": [{"type": "Ready"} | condition]}
        )

    unready = {"status": "False", "reason": "ContainersNotReady"}
    found = [with_readiness("first", ready), with_readiness("second", unready)]

    assert list(map(pods.name_of, pods.running(found))) == expected


@pytest.mark.parametrize(
    ("one", "reason"),
    [
        (pod(), None),
        (pod(initContainers=[{"name": "linkerd-proxy"}]), "Linkerd already"),
        (changed(pod(), {"annotations": {"ambient.istio.io/redirection": "enabled"}}), "Istio"),
        (pod(os={"name": "windows"}), "Windows"),
        (pod(nodeSelector={"kubernetes.io/os": "windows"}), "Windows"),
        (pod(runtimeClassName="gvisor"), "kernel of its own"),
        (pod(containers=[{"name": "app", "image": "grafana/k6:1"}]), "load generator"),
        (pod(owner=None, restartPolicy="Never"), "one-off"),
        (pod(owner=("Job", "migrate"), restartPolicy="Never"), None),
    ],
)
def test_which_pods_are_left_alone(one, reason):
    found = pods.reason_to_skip(one, Assignment(""))
    assert found is None if reason is None else reason in found


def test_a_crash_loop_is_listed_with_its_cause_and_a_nodes_address_is_no_pods():
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    looping = changed(pod(), state=waiting, lastState=ended(137, "a", "OOMKilled"), restartCount=3)
    entry = pods.describe(looping, None)
    assert (entry.fate, entry.restarts) == ("was killed for lack of memory", 3)
    assert pods.describe(pod(hostNetwork=True), None).addresses == []


@pytest.mark.parametrize(
    ("owner", "policy", "expected"),
    [
        ("ReplicaSet", "Always", True),
        ("StrimziPodSet", "Always", True),
        ("Node", "Always", False),
        ("Job", "OnFailure", False),
        ("Workflow", "Never", False),
        ("TaskRun", "Never", False),
    ],
)
def test_a_pod_that_runs_to_its_end_is_never_deleted(owner, policy, expected):
    assert pods.is_replaced_if_deleted(pod(owner=(owner, "x"), restartPolicy=policy)) is expected


@pytest.mark.parametrize(
    ("one", "mebibytes"),
    [
        pytest.param(pod(), 64, id="one-container"),
        pytest.param(with_sidecar(pod()), 80, id="native-sidecar"),
        pytest.param(pod(containers=[{"name": "app"}]), None, id="no-limit"),
        pytest.param(
            pod(containers=[{"name": "app"}], resources={"limits": {"memory": "1Gi"}}),
            1024,
            id="pod-level",
        ),
    ],
)
def test_a_pods_memory_limit_covers_the_containers_that_are_measured(one, mebibytes):
    assert pods.total_memory_limit_of(one) == (mebibytes and mebibytes * 2**20)


def test_a_native_sidecars_restarts_count():
    assert pods.describe(with_sidecar(pod(), restartCount=2), None).restarts == 2


def test_a_cluster_of_ipv6_is_refused_before_the_diagnosers_probe_gives_up():
    ours = pod(labels={"meshsleuth.role": "launcher"})
    failures.raise_if_failed(changed(ours, status={"podIP": "10.0.0.2"}))
    with pytest.raises(failures.PodFailureError, match="IPv6"):
        failures.raise_if_failed(changed(ours, status={"podIP": "fd00::2"}))


def story(*steps):
    """Each step is an object as it was and as it is."""
    history, events = NamespaceHistory(), []
    history.workload_changed(None, workload(), 0)
    history.pod_changed(None, pod(), 0)
    for at_s, (old, new) in enumerate(steps):
        is_workload = "template" in (old or new)["spec"]
        events += (history.workload_changed if is_workload else history.pod_changed)(old, new, at_s)
    return [f"{event.kind}: {event.text}" for event in events]


DELETED = (pod(), leaving(pod())), (leaving(pod()), None)
REPLACED = (changed(pod("web-5d-y"), status={"conditions": []}), pod("web-5d-y"))
EVICTION = {"phase": "Failed", "reason": "Evicted", "message": "The node was low on memory. It"}
KILLED = changed(pod(), lastState=ended(137, "a", "OOMKilled"), restartCount=1)


@pytest.mark.parametrize(
    ("steps", "events"),
    [
        pytest.param(
            [(workload(), workload(image="web:2")), REPLACED, *DELETED],
            ["deployed: was rolled out with the new image web:2"],
            id="rollout",
        ),
        pytest.param(
            [(workload(), workload(1)), *DELETED],
            ["scaled: was scaled from 2 to 1 replica"],
            id="scaled-down",
        ),
        pytest.param(
            [*DELETED, REPLACED],
            ["exited: was deleted", "restarted: took the place of web-5d-x"],
            id="deleted",
        ),
        pytest.param(
            [(pod(), changed(pod(), status=EVICTION)), (changed(pod(), status=EVICTION), None)],
            ["exited: was evicted (The node was low on memory)"],
            id="evicted-by-its-node",
        ),
        pytest.param(
            [(pod(), KILLED), (KILLED, changed(KILLED, state=ended(1, "b")))],
            [
                "memory_kill: had a process killed for lack of memory, at its limit of 64 MiB",
                "exited: exited with status 137",
                "restarted: was restarted",
                "exited: exited with status 1",
            ],
            id="crash-loop",
        ),
        pytest.param(
            [(job := pod(restartPolicy="Never"), changed(job, state=ended(0, "a")))],
            [],
            id="job-that-ends-well",
        ),
        pytest.param(
            [
                (
                    with_sidecar(job),
                    with_sidecar(changed(job, state=ended(0, "a")), state=ended(143, "b")),
                )
            ],
            [],
            id="job-whose-native-sidecar-is-stopped",
        ),
        pytest.param(
            [(with_sidecar(job), with_sidecar(job, state=ended(0, "b")))],
            ["exited: exited with status 0 (its container proxy)"],
            id="native-sidecar-that-ends-early",
        ),
    ],
)
def test_events(steps, events):
    assert story(*steps) == events


def virtual(endpoints, workloads=(), slice_port="http"):
    spec = {"selector": {"app": "web"}, "clusterIPs": ["10.96.0.7"]}
    spec["ports"] = [{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]
    known = {"a": pod(), "b": pod(owner=("StatefulSet", "canary"))}
    one_slice = {
        "metadata": {"labels": {"kubernetes.io/service-name": "front"}},
        "addressType": "IPv4",
        "ports": [{"name": slice_port, "port": 8000}],
        "endpoints": [
            {"addresses": [f"10.0.0.{n}"], "conditions": conditions, "targetRef": {"uid": uid}}
            for n, (uid, conditions) in enumerate(endpoints)
        ],
    }
    service = {"metadata": {"name": "front"}, "spec": spec}
    return virtual_services([service], [one_slice], known, workloads)[0]


READY, UNREADY, DRAINING = {"ready": True}, {"ready": False}, {"ready": False, "serving": True}


def test_a_service_leads_to_its_ready_pods_or_else_to_those_that_still_serve():
    found = virtual([("a", READY), ("a", DRAINING)])
    assert (found.service, found.backends) == ("web", {80: ["10.0.0.0:8000"]})
    assert (found.unready, found.outage) == (["10.0.0.1"], None)
    assert virtual([("a", UNREADY), ("a", DRAINING)]).backends == {80: ["10.0.0.1:8000"]}
    assert virtual([("a", READY), ("b", READY)]).service == "front"


@pytest.mark.parametrize(
    ("found", "service", "cause"),
    [
        (virtual([("a", UNREADY)]), "web", "no pod is ready"),
        (virtual([], [workload(0)]), "web", "it is scaled to 0"),
        (virtual([], [workload(2)]), "web", "no pod has started"),
        (virtual([]), "front", "its selector matches no pod"),
        (virtual([("a", READY)], slice_port="web"), "web", "by its targetPort's name"),
    ],
)
def test_a_service_with_no_endpoint_says_why(found, service, cause):
    assert (found.service, found.outage.endswith(cause)) == (service, True)


def test_the_services_range_is_never_taken_to_be_wider_than_its_addresses_show():
    assert service_networks(["10.96.0.1", "10.96.200.9", "fd00::1"]) == ["10.96.0.0/16"]
    assert service_networks(["10.96.0.1", "172.20.0.9"]) == service_networks(["fd00::1"]) == []
