"""Running the examples of a page of the manual.

A page's Python blocks run in order, in a folder that holds `flights/` and `examples/`. The line
above a block may be `<!-- needs: gpu -->`, `<!-- needs: MODULE -->` or `<!-- not run: why -->`.
"""

import re
import shutil
import sys
import types
from importlib.util import find_spec
from pathlib import Path

import treemill as tm
from treemill.device import cuda_obstacle

ROOT = Path(__file__).parents[1]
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


def copy_examples(folder):
    written = shutil.ignore_patterns("out", "tables")
    return shutil.copytree(ROOT / "examples", folder / "examples", ignore=written)


def run_examples(page, folder, monkeypatch):
    """Run the page's Python, and load its pipelines."""
    copy_examples(folder)
    shutil.copytree(ROOT / "examples/flights", folder / "flights")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), vars(module))
    for text in blocks(page, "yaml"):
        if re.search("^stages:", text, re.M):
            Path("examples/job.yaml").write_text(text)
            variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "1")
            tm.Pipeline.from_yaml("examples/job.yaml", variables=variables)
