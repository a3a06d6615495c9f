"""A real PostgreSQL loses a table, and the dashboard tells the story."""

import asyncio
import time
from datetime import datetime
from urllib.parse import parse_qs

import psycopg
import pytest
from aiohttp import web
from playwright.sync_api import expect

from tests.support.harness import Mesh, eventually, fetch
from tests.support.postgres import running_postgres
from tests.support.servers import App

pytestmark = pytest.mark.slow


def execute(port, *statements):
    with psycopg.connect(host="127.0.0.1", port=port, user="postgres", sslmode="disable") as db:
        for statement in statements:
            db.execute(statement)


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    async def handle(request):
        prices = (f"select cents from prices where id = {n}" for n in range(4))
        try:
            await asyncio.to_thread(execute, exits["db"], *prices, "select id from orders limit 9")
        except psycopg.Error:
            return web.Response(status=500)
        return web.Response()

    with running_postgres() as postgres, App() as app, Mesh(tmp_path_factory.mktemp("db")) as mesh:
        execute(postgres, "create table orders (id int)", "create table prices (id int, cents int)")
        app.routes["/orders"] = handle
        db_door, _ = mesh.add_sidecar("db", postgres)
        door, exits = mesh.add_sidecar("web", app.port, {"db": db_door})
        mesh.wait_until_ready()
        start_s = time.time()
        eventually(lambda: fetch(door, "/orders").status == 200 and time.time() > start_s + 3)
        execute(postgres, "drop table orders")
        mesh.dropped_s = time.time()
        assert {fetch(door, "/orders").status for _ in range(15)} == {500}
        mesh.totals_reach(failed=15)
        mesh.ended = mesh.get("ranking")["end"]
        yield mesh


def test_the_error_the_statement_and_the_onset_need_no_click(incident, page):
    since = datetime.fromisoformat(incident.get("ranking")["ranking"][0]["since"])
    assert abs(since.timestamp() - incident.dropped_s) < 2

    page.goto(incident.url)

    verdict = page.get_by_role("region", name="Verdict")
    evidence = verdict.locator(".evidence")
    for shown in (
        verdict.get_by_role("heading", name="db SELECT orders"),
        evidence.get_by_text('42P01 relation "orders" does not exist'),
        evidence.get_by_text("select id from orders limit ?"),
        evidence.get_by_text(f"{since.astimezone():%H:%M:%S}"),
        page.get_by_role("region", name="Timeline").get_by_text("Onset"),
        page.get_by_role("link", name="db, suspect 1, PostgreSQL"),
    ):
        expect(shown).to_be_in_viewport(ratio=1)
    expect(page.locator(".rate").filter(has_text="fail")).to_have_count(2)


def test_dragging_over_the_timeline_picks_the_window(incident, page):
    # A paused minute is shown with 30 s before and after it.
    page.goto(f"{incident.url}/#/overview?window=1m&end={incident.ended}")
    expect(page.get_by_text("Onset")).to_be_visible()
    area = page.locator(".u-over").first.bounding_box()

    page.mouse.move(area["x"] + 0.1 * area["width"], area["y"] + 30)
    page.mouse.down()
    page.mouse.move(area["x"] + 0.3 * area["width"], area["y"] + 30, steps=4)
    page.mouse.up()

    expect(page.get_by_role("region", name="Verdict")).to_contain_text("No transactions")
    picked = parse_qs(page.url.partition("?")[2])
    assert 14 <= int(picked["window"][0].removesuffix("s")) <= 28
    page.get_by_role("button", name="Go live").click()
    expect(page.get_by_role("heading", name="db SELECT orders")).to_be_visible()


def test_a_transaction_is_found_by_its_error_and_folds_its_repeated_statements(incident, page):
    page.goto(f"{incident.url}/#/transactions")
    page.get_by_label("Error has").fill("does NOT exist")
    page.keyboard.press("Enter")
    expect(page.locator(".rows tbody tr")).to_have_count(15)

    page.get_by_role("link", name="web GET /orders").first.click()

    repeated = page.locator(".call").filter(has_text="SELECT prices")
    expect(repeated).to_contain_text("4\N{MULTIPLICATION SIGN}")
    expect(repeated).to_contain_text("select cents from prices where id = ?")
    expect(repeated.locator(".span")).to_have_count(4)
    expect(page.locator(".call.origin")).to_contain_text("select id from orders limit ?")
