import json

import pytest

from meshsleuth.demo.stack.bugs import FAULTS
from tests.support.cluster import CLUSTER_MARKS, DEMO, Namespace, evidence_of, traffic

pytestmark = CLUSTER_MARKS


def runs_of(namespace):
    statuses = (status for pod in namespace.pods() for status in pod["status"]["containerStatuses"])
    return sorted(status["containerID"] for status in statuses)


@pytest.fixture
def demo(tmp_path):
    with Namespace(tmp_path) as namespace:
        namespace.start_demo()
        yield namespace


def test_the_demo_is_attached_diagnosed_and_detached_without_harm(demo):
    assert "meshsleuth." not in (DEMO / "kubernetes.yaml").read_text()
    web, before = demo.address_of("web"), runs_of(demo)
    with traffic(web, "/market") as outcomes:
        done = demo.cli("attach", "--json", f"--config={DEMO / 'meshsleuth.yaml'}")
    assert (set(outcomes), runs_of(demo)) == ({200}, before)
    assert done.stderr.startswith(
        f"Context: test (https://10.200.0.1:6443). Namespace: {demo.name}"
    )
    assert "no default StorageClass, so Redis gets an emptyDir" in done.stderr
    assert [one["sidecars"] for one in json.loads(done.stdout)["services"]] == [1] * 11
    assert len(demo.tables()) == 11

    fault = FAULTS["hidden-exception"]
    demo.kubectl("set", "env", f"deployment/{fault.service}", "DEMO_FAULT=hidden-exception")
    demo.settle()
    start, load = demo.now(), ["-f", DEMO / "locustfile.py", f"--host=http://{web}"]
    demo.cli("load", *load, "--requests=200")
    first = demo.top_suspect(start, fault.service)
    assert first["operation"] == fault.operation
    assert f"{fault.service} was rolled out" in evidence_of(first)
    # The database is behind a headless Service, and the kubelet only opens its port.
    database = {one["name"]: one for one in demo.services(start=start)["db"]["operations"]}
    assert database["INSERT orders"]["calls"] > 0
    assert not any(one["failed_calls"] for one in database.values())

    before = runs_of(demo)
    with traffic(web, "/market") as outcomes:
        demo.cli("detach", "--purge")
    assert (set(outcomes), runs_of(demo), demo.leftovers()) == ({200}, before, [])
    assert "is not attached" in demo.cli("rank", expect=2).stderr
