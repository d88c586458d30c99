"""One version of a table, in plain values that need neither format's library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs


@dataclass(frozen=True)
class StoredAs:
    """How to find a table's column in a file, which may have been written under another name."""

    field_id: int | None
    names: Sequence[str]
    """For a file without field ids, or a table that does not go by them."""


@dataclass(frozen=True)
class LiveFile:
    """A file whose rows are part of the table."""

    path: str
    size: int
    values: Mapping[str, pa.Scalar]
    """The value of each column that the file may lack: its partition's, or a default."""
    obstacle: str | None = None
    """Why reading the file as Parquet would not give its rows, if it would not."""
    defaulted: frozenset[str] = frozenset()
    """The columns whose `values` are defaults."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A table's columns and live files."""

    kind: str
    name: str
    version: str
    """Tells this from every other version, of this table or of one that takes its place."""
    filesystem: fs.FileSystem
    root: str
    schema: pa.Schema
    stored_as: Mapping[str, StoredAs]
    files: Sequence[LiveFile]
    has_hive_folders: bool
    """Whether a folder such as 'day=2' gives a column's value. Iceberg's may be a bucket's."""
    remedy: str
    """What to do about a file's obstacle."""
