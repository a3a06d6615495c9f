"""Behind real sidecars and with no checks, 100 calls teach what is usual."""

from urllib.parse import urlencode

import pytest
from aiohttp import ClientSession, web

from tests.support.harness import eventually, fetch
from tests.support.servers import App

pytestmark = pytest.mark.slow


class Shop:
    """web adds up the price that either of two replicas of prices gives."""

    def __init__(self, mesh, front, replicas):
        self.mesh, self.sent, self.lookups = mesh, 0, 1
        self.bodies = [{"cents": 500, "currency": "EUR"} for _ in replicas]
        doors = []
        for number, replica in enumerate(replicas):
            replica.routes["/price"] = self._price_at(number)
            doors.append(mesh.add_sidecar("prices", replica.port, name=f"prices{number}")[0])
        front.routes["/cart"] = self._cart
        self.second_replica = doors[1]
        self.exits = [
            mesh.add_sidecar("web", front.port, {"prices": door}, name=f"web{door}")
            for door in doors
        ]
        mesh.wait_until_ready()

    def _price_at(self, number):
        async def price(_):
            return web.json_response(self.bodies[number])

        return price

    async def _cart(self, request):
        url = f"http://127.0.0.1:{self.exits[int(request.query['via'])][1]['prices']}/price"
        async with ClientSession(
            headers={"traceparent": request.headers["traceparent"]}
        ) as session:
            for _ in range(self.lookups):
                price = await (await session.get(url)).json()
        return web.json_response({"total": price["cents"] + 1})

    def send(self, count):
        for number in range(count):
            fetch(self.exits[number % 2][0], f"/cart?via={number % 2}")
        self.sent += count

    def ranking(self, **query):
        def counted():
            ranking = self.mesh.get(f"ranking?{urlencode(query)}")
            totals = ranking["transactions"]
            return totals["passed"] + totals["failed"] == self.sent and ranking

        return eventually(counted)

    def next_second(self):
        end = self.mesh.get("ranking")["end"]
        eventually(lambda: self.mesh.get("ranking")["end"] > end)
        return end


@pytest.fixture
def shop(mesh):
    with App() as front, App() as first, App() as second:
        shop = Shop(mesh, front, [first, second])
        shop.send(100)
        shop.next_second()
        eventually(lambda: shop.ranking()["baseline"]["coverage"] == 1)
        yield shop


def test_a_field_that_one_replica_drops_is_the_first_entry(shop):
    del shop.bodies[1]["cents"]
    shop.send(40)

    first = shop.ranking()["ranking"][0]
    by_instance = shop.ranking(by="instance")["ranking"][0]

    assert (first["service"], first["symptom"], first["explains"]) == (
        "prices",
        "changed_response",
        20,
    )
    assert "the field cents is missing" in [fact["text"] for fact in first["evidence"]]
    assert first["instances"] == [by_instance["instance"]]
    assert by_instance["instance"].endswith(str(shop.second_replica))
    assert "Response: the field cents is missing" in shop.mesh.cli("rank").stdout


def test_a_window_gives_one_answer_whatever_is_learned_later(shop):
    shop.lookups = 8
    shop.send(30)
    window = {"start": shop.ranking()["start"], "end": shop.next_second()}
    # The last second's samples are among its verdicts.
    for _ in range(3):
        shop.next_second()
    before = shop.ranking(**window)

    assert shop.mesh.cli("rank", "--relearn").stdout.startswith("healthy")
    shop.next_second()
    shop.send(30)
    eventually(lambda: shop.ranking()["baseline"]["coverage"])
    shop.sent -= 30

    assert (before["ranking"][0]["service"], before["ranking"][0]["symptom"]) == (
        "web",
        "more_calls",
    )
    assert shop.ranking(**window) == before
