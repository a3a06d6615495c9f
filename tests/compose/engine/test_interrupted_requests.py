"""The engine finishes a request whose client has left, and the clean-up must still find it."""

import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from meshsleuth.compose.attachment import Attachment
from meshsleuth.compose.doctor.scratch_container import trial
from meshsleuth.compose.host import Host
from meshsleuth.platforms.engine.client import docker_engine
from meshsleuth.platforms.flags import GivenFlags
from meshsleuth.platforms.java.jvm import scratch_container
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, Stack, docker, require_docker

pytestmark = DOCKER_MARKS


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextmanager
def ctrl_c_while_creating(part):
    """Yield an engine that takes its time over that container, and check that none is left."""
    cleaned_up, created = threading.Event(), Future()
    with docker_engine() as api, ThreadPoolExecutor() as engine:
        create = api.create_container

        def create_late(*arguments, **options):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            # A clean-up that does not wait for us is over by then.
            cleaned_up.wait(5)
            created.set_result(create(*arguments, **options))

        def create_container(*arguments, **options):
            if not options.get("name", "").endswith(part):
                return create(*arguments, **options)
            engine.submit(create_late, *arguments, **options)
            return created.result()

        api.create_container = create_container
        with pytest.raises(KeyboardInterrupt):
            yield api
        cleaned_up.set()
        assert not docker("ps", "-aq", f"--filter=id={created.result()['Id']}")


@pytest.mark.parametrize("part", ["launcher", "diagnoser"])
def test_attach_leaves_nothing(tmp_path, monkeypatch, part):
    with Stack(tmp_path) as stack:
        service = f"image: {SERVERS_IMAGE}, stop_signal: SIGKILL, command: sleep infinity"
        stack.write("compose.yaml", f"services: {{web: {{{service}}}}}")
        stack.compose("up", "-d")
        for name, value in stack.environment.items():
            monkeypatch.setenv(name, value)
        started = time.time()

        with ctrl_c_while_creating(part) as api:
            Attachment(api, print).attach(stack.name, GivenFlags(), restart=False)

        assert stack.ours() == []
        # A part that is told to stop as it starts must not sit out its time until SIGKILL.
        ends = ["--filter=event=die", f"--filter=label=meshsleuth.project={stack.name}"]
        ends += [f"--since={started}", f"--until={time.time()}"]
        statuses = docker("events", *ends, "--format={{.Actor.Attributes.exitCode}}").split()
        assert statuses
        assert "137" not in statuses


def test_doctor_leaves_nothing():
    image = require_docker()
    with ctrl_c_while_creating("rules") as api, trial(api, Host.of(api), image) as started:
        started.try_rules()


def test_looking_into_an_image_leaves_nothing():
    require_docker()
    with ctrl_c_while_creating("") as api, scratch_container(api, SERVERS_IMAGE, command=["-"]):
        pass
