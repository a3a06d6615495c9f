"""Augmented images, on the real engine and real JVMs."""

import json
import secrets
import shutil

import pytest

from meshsleuth.compose.compose_command import Compose
from meshsleuth.compose.java_services import augment_services
from meshsleuth.platforms.engine.client import docker_engine
from tests.java_agent.jvms import compile_shop
from tests.support.harness import eventually, fetch, missing, run_cli
from tests.support.stacks import Stack, docker

pytestmark = pytest.mark.docker
JAVA, OURS = "meshsleuth-ci-java", "localhost/meshsleuth/"
AGENT = "-javaagent:/meshsleuth/agent.jar"


@pytest.fixture(autouse=True, scope="module")
def _java_images():
    if not shutil.which("docker") or not docker("images", "-q", f"{JAVA}:25", check=False):
        missing("needs Docker, and the images that .ci/make-java-images makes")


@pytest.fixture
def own_image():
    """A name for the test's own images. They go at the end, and so do their twins."""
    name = f"test{secrets.token_hex(4)}"
    yield name
    listed = docker("images", "--format={{.Repository}}:{{.Tag}}").split()
    docker("rmi", "-f", *(image for image in listed if name in image), check=False)


def build(folder, name, text):
    (folder / "built").write_text(text)
    docker("build", "-q", "-t", name, "-f", folder / "built", folder)


def augment(folder, text, *flags, expect=0):
    (folder / "Dockerfile").write_text(text)
    done = run_cli("augment", "Dockerfile", "--json", *flags, cwd=folder)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stderr if expect == 2 else json.loads(done.stdout)


def config_of(image, *keys):
    config = json.loads(docker("image", "inspect", image))[0]["Config"]
    return {key: config.get(key) or None for key in keys}


@pytest.mark.parametrize("release", [8, 17, 21, 25])
def test_each_image_passes_both_checks(tmp_path, release):
    result = augment(tmp_path, f"FROM {JAVA}:{release}\n", "--verify")

    assert (result["image"], result["java"]) == (f"{OURS}{JAVA}:{release}", release)
    assert [check["passed"] for check in result["checks"]] == [True, True]
    assert 0 < result["added_bytes"] < 15e6


def test_a_recipe_without_the_agent_fails_the_second_check(tmp_path, own_image):
    docker("tag", f"{JAVA}:21", own_image)
    (tmp_path / f"{own_image}.recipe").write_text("USER root\nRUN mkdir /only-root-may\n")

    result = augment(tmp_path, f"FROM {own_image}\n", "--verify", "--recipes=.", expect=1)

    assert [check["passed"] for check in result["checks"]] == [True, False]
    assert config_of(result["image"], "User") == {"User": "app"}


def test_an_image_with_no_jvm_is_refused_unless_one_comes_later(tmp_path, own_image):
    build(tmp_path, own_image, "FROM scratch\nCOPY built /\n")

    refusal = augment(tmp_path, f"FROM {own_image}\n", expect=2)

    assert "has no JVM" in refusal
    assert not (tmp_path / "Dockerfile.augmented").exists()
    assert not docker("images", "-q", OURS + own_image)
    assert docker("images", "-q", augment(tmp_path, f"FROM {own_image}", "--no-jvm-check")["image"])


def test_a_jvm_that_the_agent_would_stop_is_refused(tmp_path, own_image):
    (tmp_path / "empty").touch()
    build(tmp_path, own_image, f"FROM {JAVA}:21\nCOPY empty /opt/java/lib/libinstrument.so\n")

    assert "does not start with the agent" in augment(tmp_path, f"FROM {own_image}", expect=2)


def test_a_jvm_off_the_path_is_found(tmp_path, own_image):
    build(tmp_path, own_image, f"FROM {JAVA}:21\nENV PATH=/bin JAVA_HOME=/gone\n")

    assert augment(tmp_path, f"FROM {own_image}")["java"] == 21


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param('ENTRYPOINT ["sh", "-c"]\nCMD ["id"]\nWORKDIR /tmp', id="entry-point"),
        pytest.param('SHELL ["/bin/sh", "-ec"]\nONBUILD COPY pom.xml /', id="triggers"),
    ],
)
def test_the_settings_of_the_base_are_kept(tmp_path, own_image, settings):
    keys = ("User", "Entrypoint", "Cmd", "WorkingDir", "Shell", "OnBuild")
    build(tmp_path, own_image, f"FROM {JAVA}:21\n{settings}\n")

    result = augment(tmp_path, f"FROM {own_image}\n")

    assert config_of(result["image"], *keys) == config_of(own_image, *keys)


def test_the_users_options_and_ours_both_apply(tmp_path, own_image):
    inherited, later = "-Dwho='the base'", "-Dwho=later"
    build(tmp_path, own_image, f'FROM {JAVA}:21\nENV JAVA_TOOL_OPTIONS="{inherited}"\n')
    result = augment(tmp_path, f"FROM {own_image}\nENV JAVA_TOOL_OPTIONS={later}\n")
    build(tmp_path, f"{own_image}:app", (tmp_path / "Dockerfile.augmented").read_text())
    command = ("sh", "-c", "java -verbose:class -XshowSettings:properties -version 2>&1")

    for image, who in ((result["image"], "the base"), (f"{own_image}:app", "later")):
        said = docker("run", "--rm", "--network=none", image, *command)

        assert f"who = {who}" in said
        assert "java.meshsleuth.Startup" in said


SHOP = f"""
FROM {JAVA}:21
COPY shop /shop
CMD ["java", "-cp", "/shop:/shop/h2.jar", "Shop", "8080"]
"""
COMPOSE_FILE = f"""
services:
  shop:
    build: .
    ports: ["127.0.0.1:${{PORT}}:8080"]
    stop_signal: SIGKILL
  ready:
    image: {JAVA}:21
    command: sleep 600
    stop_signal: SIGKILL
"""
OVERRIDE_FILE = """
services:
  shop:
    environment: {JAVA_TOOL_OPTIONS: -Da=1, _JAVA_OPTIONS: -Db=$$2}
"""


@pytest.fixture
def stack(tmp_path, request):
    with Stack(tmp_path, compose=request.param) as made:
        (made.folder / "shop").mkdir(parents=True)
        compile_shop(21, made.folder / "shop")
        (made.folder / "Dockerfile").write_text(SHOP)
        (made.folder / "docker-compose.yml").write_text(COMPOSE_FILE)
        (made.folder / "docker-compose.override.yml").write_text(OVERRIDE_FILE)
        yield made
    listed = docker("images", "--format={{.Repository}}").split()
    docker("rmi", *(image for image in listed if made.name in image), check=False)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stack", ["current"], indirect=True)
def test_up_augments_services_and_changes_no_file(stack):
    before = files_in(stack.folder)
    assert "no service 'shoe'" in stack.cli("up", "--augment=shoe", expect=2).stderr

    stack.watch("up", "--augment=shop", "--augment=ready", "--", "--build")
    stack.wait_for_answer("/orders")

    shop, ready = (
        json.loads(docker("inspect", *stack.containers(name)))[0]["Config"]
        for name in ("shop", "ready")
    )
    assert shop["Image"].startswith(OURS + stack.name)
    assert {"JAVA_TOOL_OPTIONS=-Da=1", f"_JAVA_OPTIONS=-Db=$2 {AGENT}"} <= set(shop["Env"])
    assert ready["Image"] == f"{OURS}{JAVA}:21"
    assert files_in(stack.folder) == before

    listed = eventually(lambda: stack.get("points?service=shop&prefix=Shop.sumOrders")["items"])
    assert listed[0]["reached"] > 0
    stack.cli("inject", "exception", "shop", "--point", listed[0]["point"], "--url", stack.url)
    eventually(lambda: b"injected by meshsleuth" in fetch(stack.port, "/orders").body)
    assert fetch(stack.port, "/orders").status == 500

    stack.cli("down")
    assert not stack.containers()


@pytest.mark.parametrize("stack", ["legacy"], indirect=True)
def test_compose_1_builds_the_service_and_accepts_our_file(stack, monkeypatch):
    monkeypatch.chdir(stack.folder)
    for name, value in stack.environment.items():
        monkeypatch.setenv(name, value)

    with docker_engine() as api:
        files, _ = augment_services(
            api, print, ["shop"], files=(), project=None, arguments=(), recipes=None, agent=None
        )

    image = Compose(files, None).model()["services"]["shop"]["image"]
    assert image == f"{OURS}{stack.name}_shop:latest"
    assert docker("images", "-q", image)
