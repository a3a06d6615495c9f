"""The manual's examples and links work as they are printed."""

import re

import pytest
from ruamel.yaml import YAML

from tests.compatibility.surface import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page

        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_each_yaml_example_parses():
    examples = re.findall(
        r"```yaml\n(.*?)```", "".join(page.read_text() for page in PAGES), re.DOTALL
    )

    assert examples
    assert all(isinstance(YAML(typ="safe").load(example), dict | list) for example in examples)
