"""`attach`, `detach`, `doctor` and the chart, on the clusters that would refuse them too."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from ruamel.yaml import YAML

from meshsleuth.kubernetes.control_plane.settings import Settings
from tests.support.cluster import CLUSTER_MARKS, NODES, ROOT, Namespace, call, kubectl, on_node, run
from tests.support.harness import MESHSLEUTH, eventually, run_cli

pytestmark = CLUSTER_MARKS

WITHOUT_NET_ADMIN = """#!/bin/sh
case $2 in *launcher) exec setpriv --bounding-set=-net_admin /opt/python/bin/python3 "$@";; esac
exec /opt/python/bin/python3 "$@"
"""


@pytest.fixture
def stack(tmp_path):
    with Namespace(tmp_path) as namespace:
        namespace.kubectl(
            "create", "deployment", "web", "--image=meshsleuth-demo:latest", "--", "sleep", "999"
        )
        pod = {"terminationGracePeriodSeconds": 0}
        pod["containers"] = [{"name": "meshsleuth-demo", "imagePullPolicy": "Never"}]
        patch = json.dumps({"spec": {"template": {"spec": pod}}})
        namespace.kubectl("patch", "deployment", "web", "--patch", patch)
        namespace.settle()
        yield namespace


@contextmanager
def applied(*objects):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    kubectl("apply", "-f", "-", given=listed)
    try:
        yield
    finally:
        kubectl("delete", "-f", "-", "--wait=false", given=listed)


@contextmanager
def refusing(stack, group, resource, expression):
    def policy(name, group, resource, expression, labels):
        kind = "ValidatingAdmissionPolicy"
        common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
        rule = {"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"]}
        matching = {"resourceRules": [rule | {"resources": [resource]}]}
        matching["namespaceSelector"] = {"matchLabels": labels}
        validation = {"expression": expression, "message": "not in this house"}
        spec = {"matchConstraints": matching, "validations": [validation]}
        yield common | {"kind": kind, "spec": spec}
        binding = {"policyName": name, "validationActions": ["Deny"]}
        yield common | {"kind": f"{kind}Binding", "spec": binding}

    name, here = f"{stack.name}-{resource}", {"kubernetes.io/metadata.name": stack.name}
    real = policy(name, group, resource, expression, {"meshsleuth.namespace": stack.name})
    # The API server takes up policies a moment late, so a second one shows when it has.
    marker = policy(f"{name}-marker", "", "configmaps", "false", here)
    trial = ["kubectl", "create", "configmap", "x", "-n", stack.name, "--dry-run=server"]

    def denied_by():
        return subprocess.run(trial, capture_output=True, text=True).stderr

    with applied(*real, *marker):
        eventually(lambda: f"{name}-marker" in denied_by())
        yield
    eventually(lambda: not denied_by())


def refused(stack, *arguments, **variables):
    said = " ".join(stack.cli("attach", *arguments, expect=2, **variables).stderr.split())
    assert stack.leftovers() == []
    return said


def doctor(stack, expect=0, **variables):
    items = json.loads(stack.cli("doctor", "--json", expect=expect, **variables).stdout)["items"]
    return {item["check"]: item["status"] for item in items}


def test_wrong_names_and_missing_rights_are_refused_before_anything_changes(stack, tmp_path):
    done = run_cli("attach", "--namespace", stack.name[:-1], env=stack.environment())
    assert (done.returncode, f"Did you mean {stack.name!r}?" in done.stderr) == (2, True)
    assert "the context 'prod'" in refused(stack, "--context=prod")
    assert "has no service 'wbe'" in refused(stack, "--only=wbe")
    assert "which pods cannot reach" in refused(stack, "--redis=redis://localhost:6379")
    assert "has no registry Secret 'hub'" in refused(stack, "--pull-secret=hub")

    stack.kubectl("create", "serviceaccount", "developer")
    account = f"--serviceaccount={stack.name}:developer"
    stack.kubectl("create", "rolebinding", "developer", "--clusterrole=view", account)
    kubeconfig = json.loads(kubectl("config", "view", "--flatten", "-o=json"))
    kubeconfig["users"][0]["user"] = {"token": stack.kubectl("create", "token", "developer")}
    (file := tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    said = refused(stack, KUBECONFIG=str(file))
    assert "You lack rights in the context test. In the cluster: get/create/patch/delete" in said
    assert doctor(stack, expect=2, KUBECONFIG=str(file)) == {"cluster": "ok", "rights": "failed"}


def test_a_refused_daemon_set_or_pod_leaves_nothing(stack):
    with refusing(stack, "apps", "daemonsets", "false"):
        assert doctor(stack, expect=2)["admission"] == "failed"
        assert "refuses our DaemonSet launcher" in (said := refused(stack))
        assert "not in this house" in said
    with refusing(stack, "", "pods", "!has(object.spec.hostPID)"):
        assert "refuses our pods of the attacher" in (said := refused(stack))
        assert "not in this house" in said


def test_an_image_that_cannot_be_pulled_leaves_nothing(stack):
    assert "cannot pull our image, missing:1" in refused(stack, MESHSLEUTH_IMAGE="missing:1")


def test_a_node_that_cannot_use_nftables_leaves_nothing(stack):
    """We cannot take it out of this machine's kernel, so the image has the kernel refuse it."""
    (stack.folder / "python3").write_text(WITHOUT_NET_ADMIN)
    (stack.folder / "python3").chmod(0o755)
    dockerfile = f"FROM {stack.image}\nCOPY python3 /first/\nENV PATH=/first:$PATH\n"
    (stack.folder / "Dockerfile").write_text(dockerfile)
    name = "meshsleuth-no-nftables:1"
    run("docker", "build", "--quiet", "--tag", name, stack.folder)
    run(ROOT / ".ci/cluster", "load", name)
    run("docker", "rmi", name)
    said = refused(stack, MESHSLEUTH_IMAGE=name)
    assert "Our launcher does not run on node-" in said
    assert "Cannot redirect traffic with nftables" in said


def test_an_interrupted_attach_leaves_nothing(stack):
    command = [*MESHSLEUTH, "attach", f"--namespace={stack.name}"]
    with subprocess.Popen(command, env=os.environ | stack.environment()) as attach:
        eventually(lambda: kubectl("get", "daemonsets", "-n", stack.own, "-o=name"))
        attach.send_signal(signal.SIGINT)
    assert (attach.returncode, stack.leftovers()) == (130, [])


def test_doctor_tries_each_node_and_leaves_nothing(stack):
    checks = dict.fromkeys(["cluster", "rights", "namespace", "admission", "image", "kernel"], "ok")
    assert doctor(stack) == checks | {"storage": "warning"}
    assert stack.leftovers() == []


def test_a_claim_keeps_the_data_until_purge_and_a_failed_attach_goes_back(stack):
    metadata = {"name": stack.name}
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    storage_class = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    storage_class |= {"metadata": metadata | default, "provisioner": "kubernetes.io/no-provisioner"}
    on_node(NODES[0], "mkdir", "-p", folder := f"/var/{stack.name}")
    node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODES[0]]}
    spec = {"capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec |= {"storageClassName": stack.name, "local": {"path": folder}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
    with applied(storage_class, volume):
        assert "emptyDir" not in stack.cli("attach", "--expose").stderr
        stack.cli("inject", "delay", "web", "--delay=1ms", "--for=1s")

        said = stack.cli("attach", "--no-expose", expect=2, MESHSLEUTH_IMAGE="missing:1").stderr
        assert "Going back to the earlier attachment" in said
        eventually(lambda: len(stack.tables()) == 1)
        assert "Keeping the earlier --expose" in stack.cli("attach", "--skip=web").stderr
        eventually(lambda: stack.tables() == [])

        stack.cli("detach")
        assert stack.leftovers() == [f"namespace/{stack.own}"]
        stack.cli("attach")
        assert len(json.loads(stack.cli("faults", "--all", "--json").stdout)["items"]) == 1
        stack.cli("detach", "--purge")
        assert stack.leftovers() == []


def test_restart_replaces_only_the_client_of_an_older_connection(tmp_path):
    def names():
        return {pod["metadata"]["name"] for pod in stack.pods()}

    script = (
        "import socket; s = socket.create_connection(('store-0.store', 8000)); print(); input()"
    )
    login = ["--docker-username=u", "--docker-password=p"]
    with Namespace(tmp_path) as stack:
        stack.start_small_stack()
        stack.kubectl("create", "secret", "docker-registry", "hub", *login)
        eventually(lambda: call(stack.address_of("web"), "/stock") == 200)
        before, web = names(), stack.pods("web")[0]["metadata"]["name"]
        command = ["kubectl", "exec", "-i", "-n", stack.name, web, "--", "python3", "-uc", script]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
            client.stdout.readline()
            said = stack.cli("attach", "--restart", "--pull-secret=hub").stdout

        stack.settle()  # A pod that has ended is listed a moment longer.
        assert (before - names(), "nseen" in said) == ({web}, False)
        secrets = kubectl(
            "get", "pods", "-n", stack.own, "-o=jsonpath={..imagePullSecrets[*].name}"
        )
        assert secret_in(stack.name, "hub") == secret_in(stack.own, *set(secrets.split()))


def secret_in(namespace, name):
    return kubectl("get", "secret", "-n", namespace, name, "-o=jsonpath={.data}")


def test_an_outside_cluster_of_redis_is_used_and_its_password_is_not_shown(stack):
    script = """redis-server --dir /tmp --cluster-enabled yes --requirepass s3cret &
        until redis-cli -a s3cret cluster addslotsrange 0 16383; do sleep 0.2; done; wait"""
    options = ["--image", stack.image, "--restart=Never", "--expose", "--port=6379"]
    stack.kubectl("run", "cache", *options, "--command", "--", "sh", "-c", script)
    eventually(lambda: "state changed: ok" in stack.kubectl("logs", "cache", check=False))
    done = stack.cli("attach", f"--redis=redis+cluster://:s3cret@cache.{stack.name}:6379")
    assert stack.services()["web"]["sidecars"] == 1
    shown = kubectl("get", "deployment,daemonset,pod,configmap", "-n", stack.own, "-o=yaml")
    assert "s3cret" not in shown + done.stdout + done.stderr
    assert "meshsleuth.role: redis" not in shown


def test_helm_installs_the_same_objects_and_the_commands_find_them(stack, tmp_path, monkeypatch):
    chart = tmp_path / "chart"
    assert run_cli("chart", chart).returncode == 0
    release = ["meshsleuth", chart, "--namespace", stack.name, f"--set=image={stack.image}"]
    run("helm", "lint", "--strict", *release[1:])

    def without_contents(one):
        text = json.dumps({key: value for key, value in one.items() if key != "data"})
        annotations = one.get("spec", {}).get("template", {}).get("metadata", {}).get("annotations")
        return json.loads(text.replace(json.dumps(annotations), "{}") if annotations else text)

    def by_name(objects):
        found = map(without_contents, objects)
        return {
            (o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]): o for o in found
        }

    monkeypatch.setenv("MESHSLEUTH_IMAGE", stack.image)
    rendered = YAML(typ="safe").load_all(run("helm", "template", *release, "--set=expose=true"))
    ours = Settings(stack.name, stack.own).possible_objects()[:-1]
    assert by_name(rendered) == by_name(ours)
    mistake = subprocess.run(
        ["helm", "template", *release, "--set=ownRedis=false"], capture_output=True
    )
    assert b"Give redisUrl" in mistake.stderr

    run("helm", "install", *release, "--set=persistence=false", "--wait")
    eventually(lambda: stack.services()["web"]["sidecars"] == 1)
    token = stack.cli("token").stdout
    (config := tmp_path / "meshsleuth.yaml").write_text("services: {web: {skip: true}}\n")
    run("helm", "upgrade", *release, "--reuse-values", f"--set-file=config={config}")
    eventually(lambda: stack.services()["web"]["containers"][0]["skipped"])
    assert stack.cli("token").stdout == token
    assert "Use `helm upgrade`" in stack.cli("detach", expect=2).stderr
    run("helm", "uninstall", "meshsleuth", "--namespace", stack.name)
    eventually(lambda: stack.leftovers() == [], 120)
