import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.harness import MESHSLEUTH, TOKEN, run_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def demo_url(browser):
    command = [*MESHSLEUTH, "demo", "--fault=none", "--seconds=1", "--keep"]
    environment = os.environ | {"MESHSLEUTH_TOKEN": TOKEN}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            hint = next(line for line in demo.stdout if "curl" in line)
            yield re.search(r"http://[\d.:]+", hint)[0]
        finally:
            demo.terminate()


def test_a_fault_is_injected_found_explained_and_cleared(demo_url, page):
    def go_to(view):
        page.get_by_role("navigation").get_by_role("link", name=view).click()

    page.goto(run_cli("open", "--print", "--url", demo_url).stdout.strip())
    verdict = page.get_by_role("region", name="Verdict")
    expect(verdict).to_be_visible()
    page.goto(f"{demo_url}/#/faults?window=5s")

    page.get_by_label("Service", exact=True).select_option("quotes")
    page.get_by_label("Share of calls").fill("80")
    page.get_by_label("Lasts").fill("150")
    page.keyboard.press("Enter")
    active = page.get_by_role("region", name="Active")
    expect(active).to_contain_text("abort with unavailable, 80% of calls")
    expect(active.locator("[data-label=Hits]")).to_have_text(re.compile("^[1-9]"))

    go_to("Overview")
    first = verdict.get_by_role("heading")
    expect(first.locator("strong")).to_have_text("quotes")
    expect(page.get_by_role("link", name=re.compile("quotes, suspect 1.*injected"))).to_be_visible()

    expect(page.locator(".events")).to_contain_text("Injected into quotes: abort with unavailable")

    first.get_by_role("link").click()
    expect(page.locator(".matrix .chosen")).to_contain_text("quotes")
    page.get_by_role("link", name="Open transaction").first.click()
    expect(page).to_have_title(re.compile("Transaction"))
    origin = page.locator(".call.origin").first
    expect(origin).to_contain_text("quotes")
    expect(origin).to_contain_text("the failure starts here")

    go_to("Faults")
    page.get_by_role("button", name="Clear all").click()
    expect(active).to_contain_text("No fault is active")

    page.get_by_role("region", name="Ended").get_by_role("link", name="quotes").click()
    expect(page.locator(".during").last).to_contain_text("abort quotes")
    impact = page.get_by_role("region", name="Impact")
    expect(impact.locator(".badge")).to_be_visible()
    address = page.url
    page.get_by_label("Moment").press("ArrowLeft")
    expect(page).not_to_have_url(address)

    go_to("Overview")
    expect(page.get_by_role("banner")).to_contain_text("demo")
    expect(verdict).to_contain_text("Healthy", timeout=40_000)
