"""Our containers' settings follow from what the engine says of itself."""

import pytest
from docker.types import HostConfig

from meshsleuth.common.errors import UserError
from meshsleuth.compose.host import Host
from tests.support.stacks import DOCKER_MARKS

pytestmark = DOCKER_MARKS

USUAL = "/var/run/docker.sock"
SECCOMP, CGROUPNS = "name=seccomp,profile=builtin", "name=cgroupns"
NO_NEW = "no-new-privileges"


def engine(*options, components=(), **fields):
    """The answers to `docker info` and `docker version`, less what we do not read."""
    info = {
        "Name": "laptop",
        "OSType": "linux",
        "ServerVersion": "28.1.1",
        "DockerRootDir": "/var/lib/docker",
        "SecurityOptions": list(options) or None,
    }
    listed = components or [{"Name": "Engine", "Version": "28.1.1", "Details": {}}]
    return info | fields, {"Components": listed}


def rootless(state, **fields):
    kit = {"Name": "rootlesskit", "Version": "2.0.2", "Details": {"StateDir": state}}
    return engine(SECCOMP, "name=rootless", CGROUPNS, components=[kit], **fields)


def host_of(answers, our_socket=USUAL):
    return Host.from_answers(*answers, our_socket, "laptop")


@pytest.mark.parametrize(
    ("answers", "for_all", "for_attacher", "users"),
    [
        pytest.param(engine(), [NO_NEW], [], None, id="nothing"),
        pytest.param(engine("name=seccomp,profile=default"), [NO_NEW], [], None, id="debian-12"),
        pytest.param(
            engine("name=apparmor", SECCOMP, CGROUPNS),
            *([NO_NEW], ["apparmor=unconfined"], None),
            id="ubuntu",
        ),
        pytest.param(
            engine(SECCOMP, "name=selinux", CGROUPNS),
            *([NO_NEW, "label=disable"], [], None),
            id="fedora",
        ),
        pytest.param(
            engine(
                "name=apparmor", SECCOMP, DockerRootDir="/var/snap/docker/common/var-lib-docker"
            ),
            *([], ["apparmor=unconfined"], None),
            id="snap",
        ),
        pytest.param(
            engine(SECCOMP, "name=userns", DockerRootDir="/var/lib/docker/100000.100000"),
            *([NO_NEW], [], "host"),
            id="userns-remap",
        ),
        pytest.param(
            rootless("/run/user/1000/dockerd-rootless"), [NO_NEW], [], None, id="rootless"
        ),
        pytest.param(
            engine("name=seccomp,profile=/etc/selinux/apparmor.json"),
            *([NO_NEW], [], None),
            id="words-in-a-profiles-path",
        ),
    ],
)
def test_each_role_gives_up_no_more_than_its_host_demands(answers, for_all, for_attacher, users):
    host = host_of(answers)

    attacher, launcher, others = (
        HostConfig("1.41", **settings)
        for settings in (host.for_attacher(), host.for_launcher(), host.confined())
    )

    assert attacher["SecurityOpt"] == for_all + for_attacher
    assert launcher["SecurityOpt"] == others["SecurityOpt"] == for_all
    assert [role.get("UsernsMode") for role in (attacher, launcher, others)] == [users, users, None]
    assert [role.get("PidMode") for role in (attacher, launcher, others)] == ["host", None, None]
    assert attacher["NetworkMode"] == launcher["NetworkMode"] == "none"
    assert "Mounts" not in launcher


@pytest.mark.parametrize(
    ("answers", "our_socket", "mounted"),
    [
        pytest.param(engine(), USUAL, USUAL, id="usual"),
        pytest.param(engine(), "/run/second.sock", "/run/second.sock", id="a-second-engine"),
        pytest.param(engine(), None, USUAL, id="over-tcp"),
        pytest.param(
            engine(Name="docker-desktop"),
            *("/Users/me/.docker/run/docker.sock", USUAL),
            id="docker-desktop",
        ),
        pytest.param(engine(Name="docker-desktop"), None, USUAL, id="docker-desktop-on-windows"),
        pytest.param(
            rootless("/tmp/rootlesskit1234"),
            *("/home/me/.docker/run/docker.sock", "/home/me/.docker/run/docker.sock"),
            id="rootless",
        ),
        pytest.param(
            rootless("/run/user/501/dockerd-rootless", Name="lima-docker"),
            *("/Users/me/.lima/docker/sock/docker.sock", "/run/user/501/docker.sock"),
            id="rootless-in-a-vm",
        ),
        pytest.param(
            rootless("/run/user/1000/dockerd-rootless", Name="server"),
            *(USUAL, "/run/user/1000/docker.sock"),
            id="rootless-from-a-container",
        ),
        pytest.param(
            rootless("/tmp/rootlesskit1234", Name="server"),
            *("/run/user/1000/docker.sock", "/run/user/1000/docker.sock"),
            id="old-rootless-from-a-container",
        ),
    ],
)
def test_the_attacher_gets_the_socket_by_its_path_on_the_engines_machine(
    answers, our_socket, mounted
):
    (mount,) = host_of(answers, our_socket).for_attacher()["mounts"]

    assert (mount["Source"], mount["Target"]) == (mounted, USUAL)


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        (
            engine(
                ServerVersion="5.4.2", components=[{"Name": "Podman Engine", "Version": "5.4.2"}]
            ),
            "is Podman 5.4.2",
        ),
        (engine(ServerVersion="19.03.8"), "Upgrade to 20.10"),
        (engine(OSType="windows"), "Switch it to Linux"),
        (rootless("/tmp/rootlesskit1234", Name="lima-docker"), "Docker 25"),
    ],
)
def test_an_engine_that_cannot_run_us_is_refused_with_the_cause(answers, words):
    with pytest.raises(UserError, match=words):
        host_of(answers)


@pytest.mark.parametrize("number", ["20.10.24+dfsg1", "29.0.0-rc.1", "dev"])
def test_any_later_engine_is_taken(number):
    assert host_of(engine(ServerVersion=number)) == Host(USUAL)
