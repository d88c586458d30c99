"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from docs import generate_parameters
from tests.manual import BLOCK, ROOT, run_examples

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]


def each(pages):
    return pytest.mark.parametrize("page", sorted(pages), ids=lambda p: str(p.relative_to(ROOT)))


@each(page for page in PAGES if re.search("```(python|yaml)", page.read_text()))
def test_the_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


@each(PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each(PAGES)
def test_links_lead_to_headings(page):
    links = re.findall(r"\]\(([^):#]*)#([^)]*)\)", BLOCK.sub("", page.read_text()))
    assert [(to, at) for to, at in links if at not in anchors(page.parent / (to or page))] == []


def test_the_parameter_reference_is_current():
    page = generate_parameters.PAGE.read_text(encoding="utf-8")
    assert page == generate_parameters.render(), "run `make docs`"
    assert "| None" not in page, "give the setting a docstring"
