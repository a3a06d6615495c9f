import base64
import hashlib
import json
import re
from datetime import datetime
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from meshsleuth.campaigns.reports import FORMATS, PICTURE
from meshsleuth.campaigns.reports.report import Case, Report, Table
from meshsleuth.cli.output.reports import print_blocks
from tests.campaigns.reports.samples import SAMPLES

NASTY = "<b>\x00\ud800 | *a*"
HOSTILE = "<x-evil a='\">\x1b[2J\x9b\u202e\n# [a](//b) `|`"
STEERING = re.compile("[\x1b\x9b\u202e]")
STARTED = datetime.fromisoformat("2030-01-31T15:00:00+01:00")


def test_junit_counts_each_outcome_and_keeps_any_text_well_formed():
    cases = [
        Case(NASTY, outcome, NASTY, NASTY, [Table([NASTY], [[NASTY]])])
        for outcome in ("passed", "failed", "error", "skipped", "skipped")
    ]

    text = FORMATS["junit"].render(Report("gate", STARTED, [], cases, {}))

    suite = ElementTree.fromstring(text.encode()).find("testsuite")
    counts = [suite.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["5", "1", "1", "2"]
    assert [case[0].tag for case in suite][:4] == ["system-out", "failure", "error", "skipped"]
    assert suite.get("timestamp") == "2030-01-31T14:00:00"


def test_a_page_with_no_heading_takes_the_reports_name():
    page = FORMATS["html"].render(Report("a <gate>", STARTED, [NASTY], [], {}))

    assert "<title>a &lt;gate&gt;</title>" in page
    assert "<b>" not in page


def test_json_has_null_for_what_is_not_a_number():
    text = FORMATS["json"].render(Report("gate", STARTED, [], [], {"share": float("nan")}))

    assert json.loads(text) == {"share": None}


@pytest.fixture(scope="module", params=SAMPLES)
def hostile(request):
    return SAMPLES[request.param]([f"{HOSTILE}{n}" for n in range(3)])


def test_hostile_text_stays_text_in_every_format(hostile, capsys):
    texts = {name: one.render(hostile) for name, one in {**FORMATS, "svg": PICTURE}.items()}
    print_blocks(hostile.blocks, unfold=True)
    texts["terminal"] = "".join(capsys.readouterr())

    assert [name for name, text in texts.items() if STEERING.search(text)] == []
    assert "<x-evil" in texts["terminal"]
    assert json.dumps(HOSTILE)[1:-1] in texts["json"]
    rendered = MarkdownIt("gfm-like", {"linkify": False}).render(texts["markdown"])
    for page in (texts["html"], rendered):
        assert "&lt;x-evil" in page
        assert re.findall(r"<(?:x-evil|a |h1)", page) == ["<h1"]
    for name in ("junit", "svg"):
        tags = {element.tag for element in ElementTree.fromstring(texts[name].encode()).iter()}
        assert not any("evil" in tag for tag in tags)


def test_a_page_may_load_nothing_but_its_own_stylesheet(hostile):
    page = FORMATS["html"].render(hostile)

    (style,) = re.findall(r"<style>(.*?)</style>", page, re.DOTALL)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}';" in page
    assert "--accent:" in style
    assert not re.search(r"<script| (?:src|href|style)=|url\(|/home/", page)
