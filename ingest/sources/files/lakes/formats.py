"""Recognising a table, in a folder or as an object, without importing its library."""

import posixpath
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

from treemill.errors import DataError, TreemillError
from treemill.ingest.sources.files.lakes import delta, iceberg
from treemill.ingest.sources.files.lakes.snapshot import Snapshot
from treemill.ingest.sources.files.stores import Store

_LIBRARIES = {delta.KIND: ("deltalake", "delta"), iceberg.KIND: ("pyiceberg", "iceberg")}
"""The library of each format that we read, and the extra that installs it."""
_OTHERWISE = "give the list of its current files, or an Arrow dataset of it"


def table_kind(store: Store, folder: str, names: Collection[str]) -> str | None:
    """Name the format of the table in `folder`, which holds `names`; None if it is no table."""

    def inside(name: str) -> list[str]:
        entry = store.entry(posixpath.join(folder, name)) if name in names else None
        return [e.name for e in store.children(entry.path)] if entry and entry.is_folder else []

    if delta.LOG in names:
        return delta.KIND
    if any(map(iceberg.METADATA_FILE.fullmatch, inside(iceberg.LOG))):
        return iceberg.KIND
    if any(name == ".hoodie" or name.startswith(".hoodie_partition_metadata") for name in names):
        return "Hudi"
    if "manifest" in names and any(name.startswith("snapshot-") for name in inside("snapshot")):
        return "Paimon"
    return None


def table_above(store: Store, folder: str) -> tuple[str, str] | None:
    """Return the format and the root of the table of which `folder` is a partition, if any."""
    parts = folder.split("/")
    depth = len(parts)
    while depth > 1 and ("=" in parts[depth - 1] or parts[depth - 1].startswith("bucket-")):
        depth -= 1
    places = [(depth, [delta.LOG, "manifest", "snapshot"])] * (depth < len(parts))
    places += [(n, [iceberg.LOG]) for n in range(len(parts) - 1, 0, -1) if parts[n] == "data"]
    for depth, logs in places:
        root = "/".join(parts[:depth]) or "/"
        # Access may have been given to this folder alone.
        with suppress(OSError):
            names = [log for log in logs if store.entry(posixpath.join(root, log))]
            if kind := table_kind(store, root, names):
                return kind, root
    return None


def load_table(kind: str, store: Store, path: str) -> Snapshot:
    """Read the log of the table at `path`."""
    if kind not in _LIBRARIES:
        raise DataError(
            f"{path} is part of a {kind} table, whose files may include deleted rows. treemill "
            f"cannot read its log, so {_OTHERWISE}."
        )
    with _explained(kind, path):
        return delta.load(store, path) if kind == delta.KIND else iceberg.load(store, path)


def as_snapshot(value: Any) -> Snapshot | None:
    """Return the version that a table object stands for, or None if `value` is something else."""
    if isinstance(value, Snapshot):
        return value
    if (kind := _object_kind(value.__class__)) is None:
        return None
    with _explained(kind, "that was given"):
        return delta.adopt(value) if kind == delta.KIND else iceberg.adopt(value)


@lru_cache(maxsize=64)
def _object_kind(given: type) -> str | None:
    for cls in given.__mro__:
        if cls.__name__ == "DeltaTable" and cls.__module__.startswith("deltalake."):
            return delta.KIND
        if cls.__name__ == "Table" and cls.__module__.startswith("pyiceberg."):
            return iceberg.KIND
    return None


@contextmanager
def _explained(kind: str, name: str) -> Iterator[None]:
    library, extra = _LIBRARIES[kind]
    try:
        yield
    except (TreemillError, MemoryError):
        raise
    except ImportError as error:
        raise DataError(
            f"The files of the {kind} table {name} may include deleted rows, and reading its log "
            f"needs {library} ({error}). Install treemill's {extra!r} extra, or {_OTHERWISE}."
        ) from error
    except Exception as error:  # Neither library's errors have a base of their own.
        raise DataError(
            f"{library} cannot read the {kind} table {name}: {str(error).strip().rstrip('.')}. "
            f"Check the table and the access to it, or {_OTHERWISE}."
        ) from error
