import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.harness import Mesh, require

expect.set_options(timeout=20_000)


# Not for the whole session: while Playwright runs, other tests could start no event loop.
@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def console_errors():
    """A test that expects some takes them out."""
    errors = []
    yield errors
    assert errors == []


@pytest.fixture
def page(browser, console_errors):
    with browser.new_context() as context:
        context.on("console", lambda m: m.type == "error" and console_errors.append(m.text))
        context.on("weberror", lambda event: console_errors.append(str(event.error)))
        yield context.new_page()


@pytest.fixture(scope="module")
def shared_mesh(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("mesh")) as mesh:
        mesh.wait_until_ready()
        yield mesh
