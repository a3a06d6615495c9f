"""JVMs in an attached stack, where a sidecar cannot see its service's processes."""

import shutil

import pytest

from tests.java_agent.jvms import AGENT, compile_shop
from tests.support.harness import eventually, fetch, missing
from tests.support.stacks import Stack, docker

pytestmark = pytest.mark.docker
JAVA = "meshsleuth-ci-java:21"
COMPOSE_FILE = f"""
x-java: &java
  image: {JAVA}
  command: java -Xmx64m -cp /shop:/shop/h2.jar Shop 8080
  user: "1000"
  read_only: true
  cap_drop: [ALL]
  volumes: ["./shop:/shop:ro", /data]
  stop_signal: SIGKILL
services:
  shop:
    <<: *java
    environment: {{JAVA_TOOL_OPTIONS: "-javaagent:/shop/agent.jar"}}
    ports: ["127.0.0.1:${{PORT}}:8080"]
  plain:
    <<: *java
    tmpfs: /tmp
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if not shutil.which("docker") or not docker("images", "-q", JAVA, check=False):
        missing("needs Docker, and the images that .ci/make-java-images makes")
    with Stack(tmp_path_factory.mktemp("java")) as made:
        made.write("docker-compose.yml", COMPOSE_FILE)
        made.write("meshsleuth.yaml", "services: {shop: {metrics: 8080/metrics}}")
        compile_shop(21, made.folder / "shop")
        shutil.copy(AGENT, made.folder / "shop")
        made.watch("up")
        made.wait_for_answer("/orders")
        yield made


def latest(stack, service, metric):
    items = stack.get(f"series?service={service}&metric={metric}&window=3s")["items"]
    return [item["value"] for item in items if item["value"] is not None][-1:]


def status_of_orders(stack):
    return fetch(stack.port, "/orders").status


def throw_in_orders(stack):
    eventually(lambda: stack.get("points?service=shop&prefix=Shop.sumOrders")["items"])
    return stack.inject(kind="exception", service="shop", point="Shop.sumOrders")


def end(stack, fault):
    return stack.api(f"/api/v1/faults/{fault['id']}", "DELETE").json


@pytest.mark.parametrize(
    ("service", "metric", "least", "most"),
    [
        ("plain", "jvm_heap_used_bytes", 1e6, 64 * 2**20),
        ("plain", "jvm_loaded_classes", 500, 10_000),
        ("shop", "jvm_heap_used_bytes", 1e6, 64 * 2**20),
        ("shop", "jvm_db_calls_per_s", 0, 0),
        ("shop", "shop_stock", 7, 7),
        ("shop", "open_files", 8, 50),
        ("shop", "memory_bytes", 20e6, 400e6),
        ("shop", "disk_bytes", 0, 100_000),
    ],
)
def test_a_locked_down_jvm_is_measured(stack, service, metric, least, most):
    eventually(lambda: any(least <= one <= most for one in latest(stack, service, metric)))


def test_a_fault_at_a_point_needs_no_attacher_and_the_figures_come_back_with_it(stack):
    fault, [attacher] = throw_in_orders(stack), stack.ours("attacher")
    assert status_of_orders(stack) == 500

    docker("stop", attacher)
    try:
        eventually(lambda: not latest(stack, "shop", "rss_bytes"))
        assert status_of_orders(stack) == 500
        assert end(stack, fault)["matched"] == 2
        assert status_of_orders(stack) == 200
        eventually(lambda: latest(stack, "shop", "requests_per_s"))
    finally:
        docker("start", attacher)

    eventually(lambda: latest(stack, "shop", "jvm_cpu_cores"))


def test_a_new_sidecar_takes_over_the_agent_and_its_fault(stack):
    fault, old = throw_in_orders(stack), stack.sidecar_of("shop")

    old.kill()

    eventually(lambda: stack.sidecar_of("shop") not in (None, old) and stack.is_covered("shop"))
    eventually(lambda: stack.get("points?service=shop&prefix=Shop.sumOrders")["items"])
    eventually(lambda: status_of_orders(stack) == 500)
    end(stack, fault)
    assert status_of_orders(stack) == 200


def test_a_restarted_jvm_is_found_again(stack):
    docker("restart", stack.container("shop"))
    stack.wait_for_answer("/orders")

    fault = throw_in_orders(stack)

    assert status_of_orders(stack) == 500
    assert end(stack, fault)["matched"] == 1
