"""Real brokers and a real MongoDB on loopback, and their clients in other languages."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.harness import eventually, free_port, listens, missing, require

USER, PASSWORD = "shop", "hunter2password"


@contextmanager
def _running(command, port, folder, env=None):
    log = Path(folder, f"{port}.log")
    with log.open("w") as output:
        server = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        eventually(lambda: server.poll() is not None or listens(port), 120)
        assert server.poll() is None, log.read_text()
        yield
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@contextmanager
def running_rabbitmq():
    # Debian's wrapper on the PATH switches to another user, and to the system's own folders.
    program = require("/usr/lib/rabbitmq/bin/rabbitmq-server", "rabbitmq-server")
    port, names_port = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\n"
            f"default_user = {USER}\ndefault_pass = {PASSWORD}\n"
        )
        env = {
            "HOME": folder,
            "ERL_EPMD_PORT": str(names_port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": f"test{port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": f"{folder}/none",
            "RABBITMQ_CONFIG_FILE": f"{folder}/rabbitmq.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": f"{folder}/plugins",
            "RABBITMQ_MNESIA_BASE": folder,
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none "
                "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
            ),
        }
        with (
            _running([require("epmd")], names_port, folder, env),
            _running([program], port, folder, env),
        ):
            yield port


@contextmanager
def running_mongodb():
    """A replica set of one, since transactions and change streams need a set. It wants a login."""
    from pymongo import MongoClient

    program, port = require("mongod"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        (key := Path(folder, "key")).write_text("sharedbymembers")
        key.chmod(0o600)
        command = [program, "--dbpath=.", f"--port={port}", "--bind_ip=127.0.0.1", "--keyFile=key"]
        with _running([*command, "--replSet=one", "--nounixsocket"], port, folder):
            with MongoClient("127.0.0.1", port, directConnection=True) as client:
                members = [{"_id": 0, "host": f"127.0.0.1:{port}"}]
                client.admin.command("replSetInitiate", {"_id": "one", "members": members})
                eventually(lambda: client.admin.command("hello")["isWritablePrimary"])
                client.admin.command("createUser", USER, pwd=PASSWORD, roles=["root"])
            yield port


@contextmanager
def running_redis():
    program, port = require("redis-server", "valkey-server"), free_port()
    with (
        tempfile.TemporaryDirectory() as folder,
        _running([program, "--port", port, "--bind", "127.0.0.1", "--save", ""], port, folder),
    ):
        yield port


@contextmanager
def running_kafka_mock():
    """librdkafka's own broker for tests. It lives as long as the client that asked for it."""
    from confluent_kafka import Producer

    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics(timeout=20).brokers.values()
    yield broker.port
    owner.close()


def run_php(code, *, needs):
    """Return what the code prints. `needs` is a class of the client library."""
    loader = "@include 'PhpAmqpLib/autoload.php';"
    probe = f"if (!class_exists('{needs}')) exit(77);"
    done = subprocess.run(
        [require("php"), "-r", loader + probe + code], capture_output=True, text=True, timeout=60
    )
    if done.returncode == 77:
        missing(f"PHP has no {needs}")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
