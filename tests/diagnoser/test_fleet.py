"""The diagnoser's view of a fleet whose directory comes in parts."""

import asyncio
from contextlib import aclosing

import msgspec
import pytest

from meshsleuth.contracts.faults.spec import FaultSpec
from meshsleuth.contracts.fleet.directory import Container, Directory, VirtualService
from meshsleuth.contracts.fleet.heartbeats import Heartbeat, Unseen
from meshsleuth.contracts.fleet.roster_changes import WHOLE, publish_parts
from meshsleuth.contracts.redis import keys, store
from meshsleuth.diagnoser.control.confirmations import await_version
from meshsleuth.diagnoser.control.container_status import containers_by_service
from meshsleuth.diagnoser.control.faults import FaultControl
from meshsleuth.diagnoser.control.fleet import read_fleet
from meshsleuth.diagnoser.otlp_intake.covered_services import CoveredServices


@pytest.fixture
def with_redis(processes):
    processes.start_redis()

    async def run(scenario):
        async with aclosing(store.connect(processes.redis_url)) as redis:
            return await scenario(redis)

    return lambda scenario: asyncio.run(run(scenario))


async def add_sidecar(redis, name, **fields):
    """It stays live for ever."""
    beat = Heartbeat(name, name, [], [], [], transparent=True, container=name, **fields)
    await redis.hset(keys.HEARTBEATS, name, msgspec.json.encode(beat))
    await redis.hset(keys.LAST_SEEN, name, 2**50)


def pod(name):
    return Directory([Container(name, name, name, "running", [], [])])


ORDERS = Directory(virtual_services=[VirtualService("orders-svc", "orders", ["10.96.0.7"])])


def test_the_parts_are_merged_and_sorted(with_redis):
    async def scenario(redis):
        assert (await read_fleet(redis)).attacher is None
        await publish_parts(redis, {"1": pod("c"), "2": pod("a")})
        assert (await read_fleet(redis)).attacher == "silent"
        await publish_parts(redis, {WHOLE: pod("b")})
        return await read_fleet(redis)

    assert [container.name for container in with_redis(scenario).containers] == ["a", "b", "c"]


def test_a_virtual_service_names_an_unseen_peer_and_takes_a_fault(with_redis):
    async def scenario(redis):
        await publish_parts(redis, {"web": pod("web"), "orders": ORDERS})
        await add_sidecar(redis, "web", unseen=[Unseen("10.0.0.1:40000", "10.96.0.7:80")])
        spec = FaultSpec.model_validate({"kind": "abort", "service": "orders"})
        return await read_fleet(redis), await FaultControl(redis).create(spec, None, dry_run=True)

    fleet, fault = with_redis(scenario)

    (unseen,) = containers_by_service(fleet)["web"][0].unseen_connections
    assert (unseen.peer, unseen.in_stack, fault.service) == ("orders", True, "orders")


@pytest.mark.parametrize("behind", [set(), {"0"}, {"119"}, {"3", "60", "119"}])
def test_each_sidecar_that_has_not_confirmed_is_named(with_redis, behind):
    names = [str(number) for number in range(120)]

    async def scenario(redis):
        for name in names:
            await add_sidecar(redis, name, version=6 if name in behind else 7)
        await add_sidecar(redis, "unconcerned", version=6)
        return await await_version(redis, 7, [*names, "signed-off"], 0)

    assert with_redis(scenario) == behind


def test_the_intake_knows_of_a_new_sidecar_at_once(with_redis):
    async def scenario(redis):
        covered = CoveredServices(redis)
        before = await covered.read()
        await add_sidecar(redis, "Web")
        await store.bump_version(redis)
        return before, await covered.read()

    assert with_redis(scenario) == (set(), {"web"})
