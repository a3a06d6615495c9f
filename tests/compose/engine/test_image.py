"""Our image holds what its roles import, and little else."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.stacks import BASE_IMAGE, DOCKER_MARKS, TESTS, docker, require_docker

pytestmark = DOCKER_MARKS

ROOT = TESTS.parent
RUN = ["run", "--rm", "--read-only", "--network=none", "--user=61338:61337"]


@pytest.fixture(scope="module")
def image():
    return require_docker()


def pins(lock):
    return set(re.findall(r"^\S+==\S+", (ROOT / "requirements" / lock).read_text(), re.MULTILINE))


def test_the_images_packages_have_the_versions_that_we_test():
    assert pins("image.txt") < pins("runtime.txt")


def test_every_import_of_every_role_works_and_has_its_bytecode(image):
    script = Path(__file__).with_name("import_everything.py").read_text()

    assert docker(*RUN, image, "python3", "-c", script) == ""


def test_the_packages_and_components_that_no_role_imports_are_left_out(image):
    listed = docker(*RUN, image, "python3", "-m", "pip", "freeze").lower()
    packages = set(re.findall(r"^[\w.-]+", listed, re.MULTILINE))

    assert "mitmproxy" in packages
    assert not packages & {"locust", "fakeredis", "python-hcl2", "lark"}
    components = docker(*RUN, image, "ls", "/opt/meshsleuth/meshsleuth").split()
    assert components == [
        "cli",
        "common",
        "compose",
        "contracts",
        "diagnoser",
        "kubernetes",
        "platforms",
        "sidecar",
    ]


def test_the_servers_commands_run_in_the_image(image):
    for command in ("sidecar", "diagnoser", "intake"):
        assert "--redis" in docker(*RUN, image, "meshsleuth", command, "--help")
    bad_input = ["meshsleuth", "sidecar", "--service=web", "--redis=redis://127.0.0.1:1"]
    done = subprocess.run(["docker", *RUN, image, *bad_input], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_docker_build_gives_the_same_files(image):
    built = docker("build", "-q", f"--build-arg=MESHSLEUTH_BASE_IMAGE={BASE_IMAGE}", ROOT)
    try:
        ours, theirs = (
            set(docker(*RUN, one, "find", "/opt/meshsleuth", "-type", "f").split())
            for one in (image, built)
        )
    finally:
        if not docker("inspect", "--format={{join .RepoTags ``}}", built):
            docker("rmi", built, check=False)
    assert ours == theirs
