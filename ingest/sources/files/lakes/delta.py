"""Delta Lake tables, whose logs `deltalake` reads."""

import json
import os
import posixpath
import tempfile
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from treemill.errors import DataError
from treemill.ingest.sources.files.lakes.snapshot import LiveFile, Snapshot, StoredAs
from treemill.ingest.sources.files.stores import Store, without_secrets
from treemill.paths import URL_SCHEME

KIND, LOG = "Delta Lake", "_delta_log"

_REMEDY = "Give DeltaTable(path).scan() as the source, or rewrite the table without them."
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
"""The reader features that we honour, or whose use we see file by file."""


def load(store: Store, root: str) -> Snapshot:
    """Return the latest version of the table in the folder `root`."""
    from deltalake import DeltaTable

    if local := store.local_path(root):
        return _snapshot(DeltaTable(local), store.system, root)
    # deltalake cannot use the caller's filesystem or its credentials, so it gets a copy of the log.
    with tempfile.TemporaryDirectory(prefix="treemill-") as copy:
        _copy_log(store, posixpath.join(root, LOG), os.path.join(copy, LOG))
        return _snapshot(DeltaTable(copy), store.system, root)


def adopt(table: Any) -> Snapshot:
    """Return the version that a `DeltaTable` has loaded."""
    from deltalake.fs import DeltaStorageHandler

    uri = table.table_uri.rstrip("/")
    if uri.startswith("file://"):
        return _snapshot(table, fs.LocalFileSystem(), unquote(uri.removeprefix("file://")))
    system = fs.PyFileSystem(DeltaStorageHandler(uri, table._storage_options))
    return replace(_snapshot(table, system, ""), name=without_secrets(uri))


def _snapshot(table: Any, system: fs.FileSystem, root: str) -> Snapshot:
    features = set(table.protocol().reader_features or ())
    if unknown := features - _FEATURES:
        raise DataError(
            f"The {KIND} table {root or table.table_uri} uses {', '.join(sorted(unknown))}, which "
            f"treemill cannot honour. {_REMEDY}"
        )
    schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none")
    stored_as = {}
    for field in json.loads(table.schema().to_json())["fields"]:
        notes = {} if mapping == "none" else field["metadata"]
        stored_as[field["name"]] = StoredAs(
            notes["delta.columnMapping.id"] if mapping == "id" else None,
            [notes.get("delta.columnMapping.physicalName", field["name"])],
        )
    actions, files = pa.table(table.get_add_actions()), []
    for row in range(actions.num_rows):
        path = actions["path"][row].as_py()
        scheme = URL_SCHEME.match(path.replace("file:/", "file:///", path[:7] != "file://"))
        inner = unquote(scheme.string[scheme.end() :] if scheme else path)
        has_deletions = "deletionVectors" in features and actions["deletion_vector"][row].is_valid
        files.append(
            LiveFile(
                inner if scheme else posixpath.join(root, inner),
                actions["size_bytes"][row].as_py(),
                {name: actions["partition"][row][name] for name in metadata.partition_columns},
                "has rows that deletion vectors remove" if has_deletions else None,
            )
        )
    return Snapshot(
        kind=KIND,
        name=root,
        version=f"{metadata.id} {table.version()}",
        filesystem=system,
        root=root,
        schema=pa.schema(zip(schema.names, schema.types, strict=True)),
        stored_as=stored_as,
        files=files,
        has_hive_folders=True,
        remedy=_REMEDY,
    )


def _copy_log(store: Store, log: str, copy: str) -> None:
    """Copy the last checkpoint and the commits since. Their names start with their versions."""
    entries, first = store.children(log), 0
    for entry in entries:
        if entry.name == "_last_checkpoint":
            with store.system.open_input_stream(entry.path) as stream:
                first = json.loads(stream.read())["version"]
    wanted = [e for e in entries if e.name[:20].isdigit() and int(e.name[:20]) >= first]
    if any(entry.name == "_sidecars" for entry in entries):
        wanted += store.children(posixpath.join(log, "_sidecars"))
    for entry in wanted:
        target = os.path.join(copy, posixpath.relpath(entry.path.lstrip("/"), log.lstrip("/")))
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with store.system.open_input_stream(entry.path) as stream, open(target, "wb") as file:
            file.write(stream.read())
