"""A credential helper that fails or is missing stops no build."""

import json
import os

import pytest

from meshsleuth.platforms.engine.client import docker_engine
from meshsleuth.platforms.engine.image import build
from tests.support.stacks import BASE_IMAGE, DOCKER_MARKS, require_images

pytestmark = DOCKER_MARKS

REGISTRY = "127.0.0.1:1"


@pytest.fixture
def configure(tmp_path, monkeypatch):
    require_images()
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def write(config, **helpers):
        (tmp_path / "config.json").write_text(json.dumps(config))
        for name, script in helpers.items():
            helper = tmp_path / f"docker-credential-{name}"
            helper.write_text(f"#!/bin/sh\n{script}\n")
            helper.chmod(0o755)

    return write


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "config", [{"credsStore": "test"}, {"credHelpers": {REGISTRY: "test"}}], ids=["all", "one"]
)
@pytest.mark.parametrize(
    "helpers",
    [
        pytest.param({}, id="missing"),
        pytest.param({"test": "echo 'Log in again'; exit 1"}, id="fails"),
        pytest.param({"test": "echo 'Please update me'"}, id="prints-no-json"),
        pytest.param({"test": "echo null"}, id="prints-null"),
        pytest.param({"test": f'echo \'{{"{REGISTRY}": "me"}}\''}, id="lists-but-has-no-secret"),
    ],
)
def test_an_image_builds_all_the_same(configure, config, helpers):
    configure(config, **helpers)

    with docker_engine() as api:
        built = build(api, {"Dockerfile": f"FROM {BASE_IMAGE}".encode()})

        assert built == api.inspect_image(BASE_IMAGE)["Id"]


def test_the_helpers_that_work_are_still_used(configure):
    config = {"credsStore": "missing", "credHelpers": {REGISTRY: "good"}}
    configure(config, good="""echo '{"Username": "me", "Secret": "test"}'""")

    with docker_engine() as api:
        sent = api._auth_configs.get_all_credentials()

    assert sent[REGISTRY] == {"ServerAddress": REGISTRY, "Username": "me", "Password": "test"}
