"""Files as a source, where some are a table's and so have the columns that its log gives them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from treemill.cached import cached_property
from treemill.errors import DataError
from treemill.ingest.sources.files.file_set import FilesSource
from treemill.ingest.sources.files.lakes.snapshot import Snapshot
from treemill.ingest.sources.files.listing import File
from treemill.ingest.sources.files.reader import Map, Outline, Reader, Wanted
from treemill.ingest.sources.source import Source
from treemill.ingest.tables.frames import piece_rows, spans


class LakeSource(FilesSource):
    """A table's columns have the types of its schema, so none is guessed from a folder's name."""

    def guessed_columns(self, names: Sequence[str]) -> list[str]:
        return super().guessed_columns(self._untyped(names))

    def with_hidden_columns(self, names: Collection[str]) -> Source:
        if not any(file.outer_keys.intersection(names) for file in self.listing):
            return super().with_hidden_columns(names)
        files = [replace(f, outer_keys=f.outer_keys.difference(names)) for f in self.listing]
        wider = LakeSource(self.name, files, self.csv, self.collective, self.threads)
        return wider.with_hidden_columns(names)

    def _guessed(self, names: Collection[str]) -> set[str]:
        return super()._guessed(self._untyped(names))

    def _reader(self, file: File) -> Reader:
        return self._lake_reader if file.table else super()._reader(file)

    @cached_property
    def _lake_reader(self) -> Reader:
        return LakeReader(self._parquet)

    def _scan(self, chosen: Sequence[int]) -> list[Outline]:
        versions = self.collective.gather([table.version for table in self._tables()])
        if any(own != versions[0] for own in versions):
            raise DataError(
                f"{self.name} changed while it was being read, so the workers see different "
                "versions. Run the job again, or give the table's object, which holds one."
            )
        return super()._scan(chosen)

    def _tables(self) -> list[Snapshot]:
        return list(dict.fromkeys(file.table for file in self.listing if file.table))

    def _untyped(self, names: Collection[str]) -> list[str]:
        tables = self._tables()
        return [name for name in names if not any(name in table.stored_as for table in tables)]


class LakeReader:
    """Reads a table's Parquet file as if it had been written with the table's present schema."""

    def __init__(self, parquet: Reader) -> None:
        self._parquet = parquet
        self._outline = lru_cache(maxsize=64)(parquet.scan)
        self._names_by_id = lru_cache(maxsize=64)(_names_by_id)

    def scan(self, file: File) -> Outline:
        assert file.table
        outline, schema = self._outline(file), file.table.schema
        if file.outer_keys:
            schema = pa.schema([field for field in schema if field.name not in file.outer_keys])
        return Outline(schema, outline.block_rows)

    def read(
        self, file: File, blocks: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        assert file.table
        outline, schema = self._outline(file), file.table.schema
        has_ids = any(file.table.stored_as[name].field_id is not None for name in columns.names)
        by_id = self._names_by_id(file) if has_ids else {}
        stored = _stored_names(file, file.table, outline.schema, by_id, columns.names)
        if stored:
            wanted = pa.schema([(own, schema.field(name).type) for name, own in stored.items()])
            tables = self._parquet.read(file, blocks, Wanted(wanted), spread)
            pieces = ((len(t), {name: t[own] for name, own in stored.items()}) for t in tables)
        else:
            rows = sum(outline.block_rows[block] for block in blocks)
            pieces = ((count, {}) for _, count in spans(0, rows, piece_rows(columns.row_bytes)))
        absent = {
            name: file.values.get(name, pa.scalar(None, schema.field(name).type))
            for name in columns.names
            if name not in stored
        }
        for count, found in pieces:
            every = [found[n] if n in found else pa.repeat(absent[n], count) for n in columns.names]
            yield pa.table(every, names=columns.names)


def _names_by_id(file: File) -> dict[int, str]:
    """Return the names of a file's columns by their field ids, which an outline need not keep."""
    with file.filesystem.open_input_file(file.path) as stream:
        schema = pq.read_schema(stream)
    ids = ((field.metadata or {}).get(b"PARQUET:field_id") for field in schema)
    return {int(n): name for n, name in zip(ids, schema.names, strict=True) if n is not None}


def _stored_names(
    file: File, table: Snapshot, stored: pa.Schema, by_id: dict[int, str], names: Sequence[str]
) -> dict[str, str]:
    """Return the name in the file of each of the table's columns `names` that it holds."""
    present, found = set(stored.names), {}
    for name in names:
        known = table.stored_as[name]
        if by_id and known.field_id is not None:
            own = by_id.get(known.field_id)
        else:
            own = next((other for other in known.names if other in present), None)
        # Where folders give a column's value, the log's is the one that counts.
        if own is None or (table.has_hive_folders and name in file.values):
            continue
        if _members(stored.field(own).type) != _members(table.schema.field(name).type):
            raise DataError(
                f"The fields within the column {name!r} of {table.name} have other names in "
                f"{file.path}. Leave the column out. Or: {table.remedy}"
            )
        found[name] = own
    return found


def _members(dtype: pa.DataType) -> list[str]:
    """Return the names of the structs' fields within a type, at any depth."""
    fields = [dtype.field(n) for n in range(dtype.num_fields)]
    own = [field.name for field in fields] if pa.types.is_struct(dtype) else []
    return own + [name for field in fields for name in _members(field.type)]
