"""A copy of the package to extend, as a contributor would, and to run in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from treemill import _cpu

ROOT = Path(__file__).parents[2]


class PackageCopy:
    def __init__(self, folder):
        self.folder, self.package = folder, folder / "treemill"
        unwanted = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(ROOT / "src/treemill", self.package, ignore=unwanted)
        self.module = Path(shutil.copy(_cpu.__file__, self.package))

    def add(self, source, path):
        """Add one of the files beside this one."""
        shutil.copy(Path(__file__).with_name(source), self.package / path)

    def run(self, script):
        """Run Python code. `-S` keeps an editable install from taking the copy's place."""
        paths = os.pathsep.join([str(self.folder), *map(os.path.abspath, sys.path)])
        done = subprocess.run(
            [sys.executable, "-S", "-c", script],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


def insert(path, text, *, after):
    """Make one edit to a file."""
    before, found, rest = path.read_text().partition(after)
    assert found
    path.write_text(before + found + text + rest)
