"""A Redis that answers, and yet is not what we need: it works, or the message names the cause."""

import re
from contextlib import contextmanager

import pytest
from redis import Redis

from tests.reliability.link import Link
from tests.support.harness import eventually, fetch, free_port, listens, require, run_cli
from tests.support.servers import App

pytestmark = pytest.mark.slow


@contextmanager
def failing_disk(mesh, redis):
    """Redis stops writes after a save that fails, for lack of room or for any other reason."""
    (obstacle := mesh.folder / "dump.rdb").mkdir()
    redis.bgsave()
    eventually(lambda: redis.info("persistence")["rdb_last_bgsave_status"] == "err")
    yield
    obstacle.rmdir()
    redis.bgsave()


@contextmanager
def full_memory(mesh, redis):
    redis.config_set("maxmemory", 1)
    yield
    redis.config_set("maxmemory", 0)


def start_redis(mesh, *options):
    usual = ["--port", mesh.redis_port, "--bind", "127.0.0.1"]
    mesh.spawn("redis", [require("valkey-server", "redis-server"), *usual, *options])
    eventually(lambda: listens(mesh.redis_port))
    return Redis.from_url(mesh.redis_url)


def start_the_rest(mesh, app):
    mesh.start_diagnoser()
    door, _ = mesh.add_sidecar("quotes", app.port)
    mesh.wait_until_ready()
    return door


@pytest.mark.parametrize(("trouble", "cause"), [(failing_disk, "disk"), (full_memory, "memory")])
def test_refused_writes_show_under_their_cause_and_faults_still_end(processes, trouble, cause):
    mesh = processes
    with App() as app, start_redis(mesh, "--save", "3600 1") as redis:
        door = start_the_rest(mesh, app)
        fetch(door)
        mesh.totals_reach(passed=1)
        fault = mesh.inject(kind="abort", service="quotes", status=418, ttl_s=600)

        with trouble(mesh, redis):
            ranking = mesh.get("ranking")
            assert ranking["status"] == "no_data"
            assert re.search(f"Redis .* {cause}", ranking["summary"])
            assert b"meshsleuth_redis_up 0.0" in mesh.api("/metrics").body
            assert cause in mesh.api("/readyz").json["detail"]
            another = {"kind": "reset", "service": "quotes"}
            assert cause in mesh.api("/api/v1/faults", "POST", another).json["detail"]
            eventually(lambda: cause in mesh.log("quotes"))

            assert fetch(door).status == 418
            assert mesh.api(f"/api/v1/faults/{fault['id']}", "DELETE").json["state"] == "cleared"
            eventually(lambda: fetch(door).status == 200)
            assert mesh.get("faults")["items"] == []

        eventually(lambda: mesh.get("ranking")["status"] == "healthy")
        eventually(lambda: b"meshsleuth_faults_active 0.0" in mesh.api("/metrics").body)
        assert fetch(door).status == 200


def counts_calls_and_takes_faults(mesh):
    with App() as app:
        door = start_the_rest(mesh, app)
        for _ in range(20):
            fetch(door)
        assert mesh.totals_reach(passed=20)["status"] == "healthy"
        mesh.inject(kind="abort", service="quotes")
        assert fetch(door).status == 503
        mesh.api("/api/v1/faults", "DELETE")
        assert fetch(door).status == 200


def test_shards_behind_one_address(processes):
    """A cluster of one node never redirects, and refuses a command that spans two slots."""
    with start_redis(processes, "--cluster-enabled", "yes", "--cluster-port", free_port()) as redis:
        redis.execute_command("CLUSTER ADDSLOTS", *range(16384))
        eventually(lambda: redis.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    counts_calls_and_takes_faults(processes)


def log_in_with(mesh, *rights):
    with start_redis(mesh) as redis:
        redis.execute_command("ACL SETUSER", "us", "on", ">s3cret", "resetchannels", *rights)
    mesh.redis_url = f"redis://us:s3cret@127.0.0.1:{mesh.redis_port}"


def test_an_acl_user_with_no_channels(processes):
    log_in_with(processes, "~meshsleuth:*", "+@all", "-@admin")
    counts_calls_and_takes_faults(processes)


def diagnoser_says(url):
    done = run_cli("diagnoser", f"--listen=127.0.0.1:{free_port()}", f"--redis={url}")
    assert done.returncode == 2
    return done.stderr


def test_an_acl_user_without_our_keys_is_told_what_to_grant(processes):
    log_in_with(processes, "~shop:*", "+@all")
    assert "Grant it: ~meshsleuth:*" in diagnoser_says(processes.redis_url)


def test_a_redis_that_is_too_old_is_named_as_such(processes):
    def as_6_0(data):
        return re.sub(rb"redis_version:\d\.\d", b"redis_version:6.0", data)

    with start_redis(processes), Link(processes.redis_port, as_6_0) as link:
        assert "which is too old" in diagnoser_says(f"redis://127.0.0.1:{link.port}")
