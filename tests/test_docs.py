"""The manual's examples run, and its links lead somewhere.

A page's Python blocks run in order, in a folder that holds `flights/` and `examples/`. The line
above a block may be `<!-- needs: gpu -->`, `<!-- needs: MODULE -->` or `<!-- not run: why -->`.
"""

import re
import shutil
import sys
import types
from importlib.util import find_spec
from pathlib import Path

import pytest

import treemill as tm
from docs import generate_parameters
from treemill.device import cuda_obstacle

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
BLOCK = re.compile(r"(?:^<!-- (needs|not run): ([^\n]*) -->\n+)?^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(page, language):
    """Return the code that can run here, padded so that a traceback gives the page's line."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, block.start(4)) + block[4]
        for block in BLOCK.finditer(text)
        if block[3] == language and block[1] != "not run" and has(block[2] or "")
    ]


def has(needs):
    names = needs.replace(",", " ").split()
    return all(not cuda_obstacle() if name == "gpu" else find_spec(name) for name in names)


def each(pages):
    return pytest.mark.parametrize("page", sorted(pages), ids=lambda p: str(p.relative_to(ROOT)))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("out"))
    shutil.copytree(ROOT / "examples/flights", tmp_path / "flights")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@each(page for page in PAGES if "```python" in page.read_text())
def test_the_python_examples_run(page, folder, monkeypatch):
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), vars(module))


@each(page for page in PAGES if "```yaml" in page.read_text())
def test_the_yaml_examples_load(page, folder):
    for text in blocks(page, "yaml"):
        if re.search("^stages:", text, re.M):
            Path("examples/job.yaml").write_text(text)
            variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "1")
            tm.Pipeline.from_yaml("examples/job.yaml", variables=variables)


@each(PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_parameter_reference_is_current():
    page = generate_parameters.PAGE.read_text(encoding="utf-8")
    assert page == generate_parameters.render(), "run `make docs`"
    assert "| None" not in page, "give the setting a docstring"
