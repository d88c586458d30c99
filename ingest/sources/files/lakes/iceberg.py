"""Iceberg tables, whose metadata and manifests `pyiceberg` reads."""

import posixpath
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import fs

from treemill.errors import DataError
from treemill.ingest.sources.files.lakes.snapshot import LiveFile, Snapshot, StoredAs
from treemill.ingest.sources.files.stores import Listed, Store

KIND, LOG = "Iceberg", "metadata"
METADATA_FILE = re.compile(r"v?(\d+)(-[^.]*)?(\.gz)?\.metadata\.json(\.gz)?")

_REMEDY = "Give table.scan().to_arrow_batch_reader() as the source, or compact the table."


def load(store: Store, path: str) -> Snapshot:
    """Return the table that a metadata file describes, or the latest of those in a folder."""
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    def read(file: str) -> Any:
        return FromInputFile.table_metadata(PyArrowFile(file, file, store.system))

    if METADATA_FILE.fullmatch(posixpath.basename(path)):
        root, metadata = posixpath.dirname(posixpath.dirname(path)), read(path)
    else:
        root, metadata = path, _current(store, path, read)
    io = PyArrowFileIO()
    io.fs_by_scheme = lambda *_: store.system
    table = StaticTable(("treemill", root), metadata, path, io, NoopCatalog("treemill"))
    # The metadata may spell the table's folder otherwise, through a link.
    is_here = store.real_path(_inner(metadata.location)).strip("/") == root.strip("/")
    return _snapshot(table, store.system, root, is_here)


def adopt(table: Any) -> Snapshot:
    """Return the current snapshot of a pyiceberg `Table`."""
    from pyiceberg.io.pyarrow import PyArrowFileIO

    io = table.io if isinstance(table.io, PyArrowFileIO) else PyArrowFileIO(table.io.properties)
    scheme, host, root = io.parse_location(table.location(), io.properties)
    return _snapshot(table, io.fs_by_scheme(scheme, host), root.rstrip("/"), is_here=True)


def _current(store: Store, root: str, read: Callable[[str], Any]) -> Any:
    """Return the metadata that is current, as far as that can be told without the catalog."""
    entries = store.children(posixpath.join(root, LOG))
    numbers = {e: int(found[1]) for e in entries if (found := METADATA_FILE.fullmatch(e.name))}
    for hint in (entry for entry in entries if entry.name == "version-hint.text"):
        with store.system.open_input_stream(hint.path) as stream:
            version = stream.read().decode().strip()
        for entry in numbers:
            if version in (entry.name, entry.name.partition(".")[0].removeprefix("v")):
                return read(entry.path)
    last = max(numbers, key=numbers.__getitem__)
    metadata = read(last.path)
    known = {last.name, *(posixpath.basename(log.metadata_file) for log in metadata.metadata_log)}
    # These are left by failed commits, by a dropped table, or by a history cut short.
    strays = [entry for entry in numbers if entry.name not in known]
    rivals: list[Listed] = [entry for entry in strays if numbers[entry] == numbers[last]]
    if strays and not rivals:
        newest = max(strays, key=lambda entry: entry.modified or 0)
        rivals = [newest] * (read(newest.path).last_updated_ms > metadata.last_updated_ms)
    if rivals:
        raise DataError(
            f"Only its catalog knows whether the {KIND} table {root} is {last.name} or "
            f"{rivals[0].name}. Give catalog.load_table(name) as the source, or the current "
            "metadata file."
        )
    return metadata


def _snapshot(table: Any, system: fs.FileSystem, root: str, is_here: bool) -> Snapshot:
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.transforms import IdentityTransform

    fields = {field.field_id: field for field in table.schema().fields}
    schema = schema_to_pyarrow(table.schema(), include_field_ids=False)
    former = {mapped.field_id: mapped.names for mapped in table.name_mapping() or ()}
    location, specs, files = _inner(table.location()).rstrip("/") + "/", table.specs(), []
    defaults = {f.name: f.initial_default for f in fields.values() if f.initial_default is not None}
    for task in table.scan().plan_files():
        keys, obstacle = {}, None
        for position, key in enumerate(specs[task.file.spec_id].fields):
            is_column = isinstance(key.transform, IdentityTransform) and key.source_id in fields
            if is_column and task.file.partition[position] is not None:
                keys[fields[key.source_id].name] = task.file.partition[position]
        if task.delete_files:
            obstacle = "has rows that delete files remove"
        elif task.file.file_format.name != "PARQUET":
            obstacle = f"is {task.file.file_format.name}, not Parquet"
        path = _inner(task.file.file_path)
        if is_here and path.startswith(location):
            path = posixpath.join(root, path.removeprefix(location))
        values, defaulted = defaults | keys, frozenset(defaults).difference(keys)
        scalars = {name: pa.scalar(v, schema.field(name).type) for name, v in values.items()}
        files.append(LiveFile(path, task.file.file_size_in_bytes, scalars, obstacle, defaulted))
    now = table.metadata
    return Snapshot(
        kind=KIND,
        name=root,
        version=f"{now.table_uuid} {now.current_snapshot_id} {now.current_schema_id}",
        filesystem=system,
        root=root,
        schema=pa.schema(zip(schema.names, schema.types, strict=True)),
        stored_as={f.name: StoredAs(n, former.get(n, [f.name])) for n, f in fields.items()},
        files=files,
        has_hive_folders=False,
        remedy=_REMEDY,
    )


def _inner(location: str) -> str:
    from pyiceberg.io.pyarrow import PyArrowFileIO

    return str(PyArrowFileIO.parse_location(location)[2])
