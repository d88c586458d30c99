"""The stubs that mypy checks calls against describe the modules as they are built."""

import ast
import re
from pathlib import Path

from treemill import _cpu

STUBS = Path(__file__).parents[1] / "src/treemill"


def declared(body):
    """Each function's arguments, and each class's members."""
    found = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found[node.name] = declared(node.body)
        elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
            found[node.name] = [a.arg for a in (*node.args.args, *node.args.kwonlyargs)]
        elif isinstance(node, ast.FunctionDef | ast.AnnAssign):
            found[getattr(node, "name", None) or node.target.id] = None
    return found


def bound(thing):
    if isinstance(thing, int | property):
        return None
    if callable(thing) and not isinstance(thing, type):
        return re.findall(r"(\w+): ", thing.__doc__)
    names = [name for name in vars(thing) if name == "__init__" or not name.startswith("_")]
    return {name: bound(getattr(thing, name)) for name in names}


def test_the_stubs_have_every_bound_name_and_argument():
    module, backend = (ast.parse((STUBS / f).read_text()) for f in ("_cpu.pyi", "_backend.pyi"))
    assert declared(module.body) == bound(_cpu), "run `make stubs`"
    assert {line.targets[0].id for line in backend.body[-1].body} == bound(_cpu).keys()
