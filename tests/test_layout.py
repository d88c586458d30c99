"""What import-linter cannot see of the package's structure."""

import ast
from collections import Counter
from pathlib import Path

from treemill.pipelines.catalog import BUILT_IN

ROOT = Path(__file__).parents[1]
FOLDERS = ("ingest", "train", "export", "pipelines")
FILES = [*ROOT.glob("src/treemill/*.py"), *(f for d in FOLDERS for f in (ROOT / d).rglob("*.py"))]
NODES = [(file, node) for file in FILES for node in ast.walk(ast.parse(file.read_text()))]


def test_no_two_classes_share_a_name():
    names = Counter(node.name.lstrip("_") for _, node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_modules_take_only_the_compiled_ones_from_the_package_root():
    taken = {
        alias.name
        for file, node in NODES
        if isinstance(node, ast.ImportFrom) and node.module == "treemill"
        for alias in node.names
        if file.name != "__init__.py"
    }
    modules = {file.stem for file in ROOT.glob("src/treemill/*.py*")}
    assert "_cpu" in taken and taken <= modules
    whole = [n for _, n in NODES if isinstance(n, ast.Import) and n.names[0].name == "treemill"]
    assert whole == []


def test_pipelines_never_ask_which_stage_they_have():
    stages = {stage.__name__ for stage in BUILT_IN.values()}
    stages.remove("Branch")  # It does no work: it is how a pipeline is nested.
    naming = {
        file.name
        for file, node in NODES
        if file.is_relative_to(ROOT / "pipelines") and getattr(node, "id", None) in stages
    }
    assert naming == {"catalog.py", "commands.py", "estimators.py"}  # These only make stages.
