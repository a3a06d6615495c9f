"""`doctor` says what is wrong with a machine, a project or its config, and how to mend it."""

import json
from dataclasses import dataclass

import pytest

from meshsleuth.common.errors import UserError
from meshsleuth.compose.doctor import machine
from meshsleuth.compose.doctor.scratch_container import trial
from meshsleuth.compose.host import Host
from meshsleuth.platforms.engine.client import docker_engine
from tests.support.harness import run_cli
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, Stack, docker, require_docker

pytestmark = DOCKER_MARKS


@pytest.mark.parametrize(
    ("version", "takes_rules", "status", "words"),
    [
        ("5.4.0-150-generic", False, "failed", "5.12"),
        ("5.10.102.1-microsoft-standard-WSL2", False, "failed", "wsl --update"),
        pytest.param("4.18.0-553.el8_10.x86_64", True, "ok", "4.18", id="old-with-backports"),
        pytest.param("6.1.0", False, "ok", "6.1", id="its-age-is-not-the-cause"),
    ],
)
def test_an_old_kernel_is_blamed_only_if_it_refuses_the_rules(version, takes_rules, status, words):
    result, detail = machine.judge_kernel({"KernelVersion": version}, takes_rules=takes_rules)

    assert result == status
    assert words in detail


@pytest.mark.parametrize(("total_gb", "status"), [(1, "warning"), (2, "ok")])
def test_little_memory_is_a_warning(total_gb, status):
    assert machine.judge_memory({"MemTotal": total_gb * 10**9})[0] == status


def findings(done):
    return {one["check"]: one for one in json.loads(done.stdout)["items"]}


SLEEPS = f"image: {SERVERS_IMAGE}, stop_signal: SIGKILL, command: sleep infinity"
STACK = f"services: {{web: {{{SLEEPS}}}, batch: {{{SLEEPS}, network_mode: none}}}}"


def test_it_checks_a_running_project_and_its_config_and_changes_nothing(tmp_path):
    with Stack(tmp_path) as stack:
        stack.write("compose.yaml", STACK)
        stack.write("meshsleuth.yaml", "services: {wbe: {skip: true}}")
        stack.compose("up", "-d")

        with stack.events("pause", "exec_create", "die", "kill") as events:
            found = findings(stack.cli("doctor", "--json", "--project", stack.name, cwd=tmp_path))

        assert [found[check]["status"] for check in ("engine", "nftables", "sidecar")] == ["ok"] * 3
        assert "1 of 2 containers" in found["project"]["detail"]
        assert "batch-1 gets none: it has no network" in found["project"]["detail"]
        assert found["config"]["status"] == "warning"
        assert "'wbe', which is no service" in found["config"]["detail"]
        assert events == []
        assert stack.ours() == []
        assert docker("ps", "-aq", "--filter=name=meshsleuth-doctor-") == ""
        assert docker("volume", "ls", "-q", "--filter=name=meshsleuth-doctor-") == ""


def test_an_unknown_project_is_named(tmp_path):
    done = run_cli(
        "doctor", "--project=nowhere", env={"MESHSLEUTH_IMAGE": require_docker()}, cwd=tmp_path
    )

    assert done.returncode == 2
    assert "no compose project 'nowhere'" in done.stderr


@pytest.mark.parametrize(
    ("text", "flags", "status", "words"),
    [
        ("services: {web: {skip: true}}", [], "ok", "is valid"),
        ("services: {web: {skipp: true}}", [], "failed", "skipp"),
        ("services: {web: {openapi: gone.yaml}}", ["--config=meshsleuth.yaml"], "failed", "gone"),
        ("{}", ["--config=other.yaml"], "failed", "other.yaml"),
    ],
)
def test_a_config_is_validated_even_with_no_engine(tmp_path, text, flags, status, words):
    (tmp_path / "meshsleuth.yaml").write_text(text)
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}

    config = findings(run_cli("doctor", "--json", *flags, env=no_engine, cwd=tmp_path))["config"]

    assert config["status"] == status
    assert words in config["detail"]


@dataclass(frozen=True)
class Withholding(Host):
    """Stands for a host that silently takes a setting from one role."""

    role: str = ""
    setting: str = ""

    def for_attacher(self):
        return self._without(super().for_attacher(), "attacher")

    def for_launcher(self):
        return self._without(super().for_launcher(), "launcher")

    def _without(self, settings, role):
        if role == self.role:
            settings.pop(self.setting, None)
            settings["cap_add"] = [one for one in settings["cap_add"] if one != self.setting]
        return settings


@pytest.mark.parametrize(
    ("role", "setting", "cause"),
    [
        ("launcher", "NET_ADMIN", "Cannot redirect traffic.*not permitted"),
        ("launcher", "SYS_ADMIN", "Cannot enter the container's network"),
        ("attacher", "SYS_PTRACE", "may not open the network"),
        ("attacher", "pid_mode", "cannot see other containers' processes"),
        ("attacher", "mounts", "No engine answers"),
    ],
)
def test_the_trial_names_the_step_that_fails(role, setting, cause):
    image = require_docker()
    with docker_engine() as api:
        host = Withholding(Host.of(api).engine_socket, role=role, setting=setting)
        with trial(api, host, image) as roles, pytest.raises(UserError, match=cause):
            roles.try_rules() if setting == "NET_ADMIN" else roles.try_sidecar([])


def test_a_wrong_path_of_the_engines_socket_is_named_and_makes_no_folder(tmp_path):
    image, wrong = require_docker(), tmp_path / "docker.sock"
    with (
        docker_engine() as api,
        trial(api, Host(str(wrong)), image) as roles,
        pytest.raises(UserError, match=f"refuses to start our attacher.*socket at {wrong}"),
    ):
        roles.try_sidecar([])

    assert not wrong.exists()
