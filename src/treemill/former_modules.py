"""The modules that earlier releases' pickles name, and that have moved since.

Unpickling imports `treemill` before any module within it, so by then these are in `sys.modules`.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "export.check": {"Check": "export.checking.check"},
    "ingest.binned": {
        "BinMatrix": "ingest.binning.rows",
        "BinnedDataset": "ingest.binning.binned",
        "BinnedRows": "ingest.binning.rows",
    },
    "train.forest": {"Forest": "train.model.forest"},
}
"""For each former module, where each of its classes is now."""


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        home = _MOVED[self.__name__.removeprefix("treemill.")].get(name)
        if home is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"treemill.{home}"), name)


def register() -> None:
    """Make the former modules importable."""
    for former in _MOVED:
        sys.modules[f"treemill.{former}"] = _FormerModule(f"treemill.{former}")
