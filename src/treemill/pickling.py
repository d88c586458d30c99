"""Pickles that name a class as `treemill` exports it, and so survive any move of its module."""

import sys
from typing import Any, SupportsIndex


class PickledByExportedName:
    """A base for exported classes. Users' subclasses are pickled in the ordinary way."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        name = type(self).__name__
        if type(self).__module__.startswith("treemill.") and _exported(name) is type(self):
            return _unpickle, (name,), self.__getstate__()
        return super().__reduce_ex__(protocol)


def _exported(name: str) -> Any:
    return getattr(sys.modules["treemill"], name, None)


def _unpickle(name: str) -> Any:
    """Return a blank instance of an exported class. Stored pickles call this by its name."""
    kind = _exported(name)
    return kind.__new__(kind)


_unpickle.__module__ = "treemill"
