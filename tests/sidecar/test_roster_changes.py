"""A sidecar's copy of the roster stays right, though Redis sends it only what has changed."""

import asyncio
import json
import sys

import pytest
from redis import Redis

from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.fleet.heartbeats import Heartbeat, Unseen
from meshsleuth.contracts.fleet.roster_changes import (
    WHOLE,
    Urgency,
    exchange_heartbeat,
    has_part,
    part_names,
    publish_parts,
)
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.control.announcements import SHRINK_PAUSE_S, Announcements
from meshsleuth.sidecar.control.roster_copy import RosterCopy
from tests.support.harness import Mesh, eventually, listens


def heartbeat(name, **fields):
    return Heartbeat(name, name, [], [], [], **fields)


def part(name, state="running"):
    return Directory([Container(name, name, name, state, [], [])])


class Fleet:
    """Three sidecars with a part each. `web` is the one whose copy we watch."""

    def __init__(self, url, run):
        self.run, self.redis, self.stored = run, store.connect(url), Redis.from_url(url)
        self.own, self.copy = heartbeat("web"), RosterCopy("web")
        self.stored.flushall()
        self.publish({name: part(name) for name in ("web", "db", "cache")})
        self.beat("db")
        self.beat("cache")
        self.first = self.read()

    def publish(self, parts):
        self.run(publish_parts(self.redis, parts))

    def beat(self, name, urgency=Urgency.NEVER, **fields):
        self.run(exchange_heartbeat(self.redis, heartbeat(name, **fields), urgency, 0))

    def sign_off(self, name):
        self.run(store.sign_off(self.redis, name))

    def read(self, *, keep_missing=False):
        # However slow the machine is, nobody falls silent unless the test says so.
        for name in self.stored.zrangebyscore(keys.ALIVE, 1, "+inf"):
            self.stored.zincrby(keys.ALIVE, 600_000, name)
        known = self.copy.version
        if changes := self.run(exchange_heartbeat(self.redis, self.own, Urgency.NEVER, known)):
            self.differs = self.copy.apply(changes, keep_missing=keep_missing)
            self.own.version = changes.version
        return changes

    def known(self):
        return set(self.copy.peers), {one.name for one in self.copy.directory.containers}

    def age_the_changes(self):
        for key in (keys.CHANGED, keys.PAST_VERSIONS):
            for name in self.stored.zrange(key, 0, -1):
                self.stored.zincrby(key, -1000 * (store.CHANGES_KEPT_S + 60), name)


@pytest.fixture(scope="module", params=["redis", "fakeredis"])
def redis_url(request, tmp_path_factory):
    mesh = Mesh(tmp_path_factory.mktemp("redis"))
    if request.param == "redis":
        mesh.start_redis()
    else:
        stand_in = [sys.executable, "-m", "meshsleuth.demo.embedded_redis", mesh.redis_port]
        mesh.spawn("redis", stand_in)
        eventually(lambda: listens(mesh.redis_port))
    yield mesh.redis_url
    mesh.__exit__()


@pytest.fixture
def fleet(redis_url):
    with asyncio.Runner() as runner:
        fleet = Fleet(redis_url, runner.run)
        yield fleet
        fleet.stored.close()
        runner.run(fleet.redis.aclose())


ALL = {"web", "db", "cache"}


def test_a_new_sidecar_reads_everything_and_then_nothing(fleet):
    assert fleet.first.is_whole
    assert fleet.known() == (ALL, ALL)

    fleet.beat("db", queued_records=7)

    assert fleet.read() is None


def test_only_changed_entries_are_sent(fleet):
    fleet.beat("queue")
    fleet.publish({"db": part("db", "exited"), "cache": part("cache")})

    changes = fleet.read()

    assert (set(changes.sidecars), set(changes.parts), changes.rules) == ({"queue"}, {"db"}, None)
    assert fleet.known() == (ALL | {"queue"}, ALL)
    assert [c.name for c in fleet.copy.directory.containers if c.state == "exited"] == ["db"]


def test_a_fault_carries_only_the_rules(fleet):
    fleet.stored.hset(keys.RULES, "id", "rule")
    fleet.run(store.bump_version(fleet.redis))

    changes = fleet.read()

    assert (changes.sidecars, changes.parts, changes.rules) == ({}, {}, [b"rule"])
    assert not fleet.differs


def test_rules_come_again_until_they_are_confirmed(fleet):
    fleet.own.version -= 1

    changes = fleet.read()

    assert (changes.is_whole, changes.sidecars, changes.rules) == (False, {}, [])


@pytest.mark.parametrize(
    ("fields", "differs"),
    [({"queued_records": 7}, False), ({"unseen": [Unseen("a:1", "b:2")]}, True)],
)
def test_the_roster_differs_only_by_what_peers_use(fleet, fields, differs):
    fleet.beat("db", Urgency.AT_ONCE, **fields)

    assert set(fleet.read().sidecars) == {"db"}
    assert fleet.differs is differs


def test_removals_are_sent(fleet):
    fleet.sign_off("db")
    fleet.publish({"cache": None})

    changes = fleet.read()

    assert (changes.sidecars, changes.parts) == ({"db": b""}, {"cache": b""})
    assert fleet.known() == (ALL - {"db"}, ALL - {"cache"})


def test_the_last_part_can_be_removed(fleet):
    fleet.publish(dict.fromkeys(ALL))
    fleet.read()
    assert fleet.known() == (ALL, set())


def test_a_silent_sidecar_expires_and_may_return(fleet):
    fleet.stored.zadd(keys.ALIVE, {"db": 0})
    assert fleet.read().sidecars == {"db": b""}
    assert fleet.known() == (ALL - {"db"}, ALL)

    fleet.beat("db")
    assert set(fleet.read().sidecars) == {"db"}
    assert fleet.known() == (ALL, ALL)


def test_after_a_long_absence_everything_is_read_again(fleet):
    fleet.sign_off("db")
    fleet.publish({"db": None})
    fleet.age_the_changes()
    # The newest version is made to look old too, but must still count as one of ours.
    fleet.stored.zadd(keys.PAST_VERSIONS, {"other": int(fleet.stored.get(keys.VERSION))})
    fleet.publish({"queue": part("queue")})

    assert fleet.stored.zcard(keys.CHANGED) == 1
    assert fleet.read().is_whole
    assert fleet.known() == (ALL - {"db"}, {"web", "cache", "queue"})


def test_a_long_quiet_is_no_absence(fleet):
    fleet.age_the_changes()
    fleet.stored.zadd(keys.PAST_VERSIONS, {"other": fleet.copy.version})
    fleet.publish({"queue": part("queue")})
    fleet.sign_off("db")

    assert not fleet.read().is_whole


def test_after_a_loss_of_data_the_directory_serves_until_it_is_published_again(fleet):
    fleet.stored.flushall()

    assert fleet.read(keep_missing=True).is_whole
    assert fleet.known() == (ALL, ALL)

    fleet.beat("db")
    fleet.publish({"db": part("db")})
    fleet.copy.version = 0
    fleet.read()
    assert fleet.known() == ({"web", "db"}, {"db"})


def test_a_loss_is_noticed_even_if_the_next_version_has_the_known_number(fleet):
    for ahead_ms in range(30):
        fleet.stored.flushall()
        seconds, microseconds = fleet.stored.time()
        fleet.copy.version = seconds * 1000 + microseconds // 1000 + ahead_ms % 6
        fleet.own.version = fleet.copy.version

        assert fleet.read(keep_missing=True).is_whole


def test_a_version_that_a_failover_has_lost_is_not_built_upon(fleet):
    replica = {key: fleet.stored.dump(key) for key in fleet.stored.scan_iter()}
    fleet.publish({"lost": part("lost")})
    fleet.read()
    for key, value in replica.items():
        fleet.stored.restore(key, 0, value, replace=True)
    # Or the next version could be the lost one's number, within the same millisecond.
    fleet.copy.version = fleet.own.version = fleet.copy.version + 60_000
    fleet.publish({"queue": part("queue")})

    assert fleet.read().is_whole
    assert fleet.known() == (ALL, ALL | {"queue"})


@pytest.mark.parametrize("later", [{}, {"web": part("web", "exited")}], ids=["last", "not-last"])
def test_a_change_by_an_earlier_release_is_not_missed(fleet, later):
    fleet.sign_off("db")
    fleet.stored.set(keys.DIRECTORY, json.dumps({"outsiders": ["10.0.0.9"]}))
    fleet.stored.incr(keys.VERSION)
    fleet.publish(later)

    assert fleet.read().is_whole
    assert fleet.copy.directory.outsiders == ["10.0.0.9"]


def test_equal_parts_raise_no_version(fleet):
    fleet.publish({"db": part("db"), "never-there": None, WHOLE: None})
    assert fleet.read() is None


def test_the_whole_directory_lies_in_its_own_key(fleet):
    fleet.publish({WHOLE: part("all")})
    assert json.loads(fleet.stored.get(keys.DIRECTORY))["containers"][0]["name"] == "all"
    assert fleet.run(part_names(fleet.redis)) == ALL | {WHOLE}
    assert set(fleet.read().parts) == {WHOLE}

    fleet.publish({WHOLE: None})
    assert [fleet.run(has_part(fleet.redis, name)) for name in (WHOLE, "db")] == [False, True]


def test_more_parts_than_lua_can_unpack(fleet):
    fleet.publish({str(number): part(str(number)) for number in range(9000)})
    assert len(fleet.read().parts) == 9000


def test_a_large_fleet_is_woken_only_by_what_cannot_wait(fleet):
    fleet.stored.zadd(keys.ALIVE, dict.fromkeys(map(str, range(store.SMALL_FLEET)), 2**50))
    with fleet.stored.pubsub() as channel:
        channel.subscribe(keys.CHANGES)
        channel.get_message(timeout=60)
        fleet.beat("queue")
        fleet.publish({"queue": part("queue")})
        for urgent in (
            lambda: fleet.sign_off("queue"),
            lambda: fleet.beat("db", Urgency.AT_ONCE),
            lambda: fleet.run(store.bump_version(fleet.redis)),
        ):
            urgent()
            assert channel.get_message(timeout=60)["data"] == fleet.stored.get(keys.VERSION)


A, B, C = (Unseen(f"10.0.0.1:{port}", "10.0.0.2:80") for port in (1, 2, 3))


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param([(1, {"unseen": [A, B], "queued_records": 5}, "never")], id="own-matters"),
        pytest.param([(1, {"unseen": [A, B], "inbound_left_alone": "why"}, "at once")], id="route"),
        pytest.param([(1, {"unseen": [A, C]}, "at once")], id="grown"),
        pytest.param(
            [(1, {"unseen": [A]}, "never"), (2, {"unseen": [A, B]}, "at once")], id="grown-back"
        ),
        pytest.param(
            [
                (1, {"unseen": [A]}, "never"),
                (SHRINK_PAUSE_S, {"unseen": [A]}, "soon"),
                (SHRINK_PAUSE_S + 1, {}, "never"),
                (2 * SHRINK_PAUSE_S, {}, "soon"),
                (9 * SHRINK_PAUSE_S, {}, "never"),
            ],
            id="shrinking",
        ),
    ],
)
def test_a_sidecar_announces_what_its_peers_use(steps):
    announcements = Announcements()
    for now, fields, expected in [(0, {"unseen": [A, B]}, "at once"), *steps]:
        beat = heartbeat("web", **fields)
        urgency = announcements.urgency_of(beat, now)
        announcements.note_stored(beat, urgency, now)
        assert urgency == expected
