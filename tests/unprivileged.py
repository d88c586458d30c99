"""Running part of a test where files' permissions hold, as they do not for root."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

_PRELUDE = "import os, pytest, treemill as tm\nfrom pathlib import Path\n"


def run_unprivileged(code, folder):
    """Run `code` in `folder`, in a process that has `os`, `pytest`, `tm` and `Path`."""
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root ignores permissions, and setpriv is not there to change that")
        rights = "-dac_override,-dac_read_search,-fowner"
        command = ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}", *command]
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
