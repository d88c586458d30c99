"""Write the native modules' type stubs from their bindings: `make stubs`."""

import re
from pathlib import Path

import pybind11_stubgen

from treemill import _cpu

SOURCES = Path(__file__).parents[2] / "src"
HEAD = "# Written by `make stubs` from the bindings in csrc/python.\n"
PLAINER = {
    r"typing\.SupportsInt \| typing\.SupportsIndex": "int",
    r"typing\.SupportsFloat \| typing\.SupportsIndex": "float",
    r"(numpy\.typing|collections\.abc)\.(?=\w)": "",
    r"import collections\.abc": "from collections.abc import Callable, Sequence",
    r"import numpy\.typing": "from numpy.typing import ArrayLike, NDArray",
    r"(?m)^__all__.*\n| = -?\d+$": "",
}


def write_module() -> None:
    pybind11_stubgen.main([_cpu.__name__, "--output-dir", str(SOURCES), "--exit-code"])
    path = SOURCES / "treemill/_cpu.pyi"
    text = path.read_text()
    for pattern, replacement in PLAINER.items():
        text = re.sub(pattern, replacement, text)
    path.write_text(HEAD + text)


def write_backend() -> None:
    """A module cannot be the type of a value, so `Device.native` gets a class with its members."""
    lines = [HEAD, "from treemill import _cpu", "class Backend:"]
    for name, member in sorted(vars(_cpu).items()):
        if not name.startswith("_"):
            is_function = callable(member) and not isinstance(member, type)
            value = f"staticmethod(_cpu.{name})" if is_function else f"_cpu.{name}"
            lines.append(f"    {name} = {value}")
    (SOURCES / "treemill/_backend.pyi").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    write_module()
    write_backend()
