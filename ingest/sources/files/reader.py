"""What a file format's reader does. A file is made of blocks, which decode independently."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from treemill.ingest.sources.files.listing import File
from treemill.ingest.tables.annotations import Annotations
from treemill.ingest.tables.arrow_types import family
from treemill.ingest.tables.sizes import dtype_bytes

Map: TypeAlias = Callable[..., Iterator[Any]]
_TEXT_BYTES = 8
_LISTED_BYTES = 8
"""A value in a list, with the two levels that Parquet decodes beside it."""


@dataclass(frozen=True)
class Outline:
    """A file's columns, and the number of rows in each of its blocks."""

    schema: pa.Schema
    block_rows: list[int]
    notes: Annotations = field(default_factory=Annotations)
    warnings: tuple[str, ...] = ()
    doubts: tuple[tuple[str, str], ...] = ()
    """Pairs of a column and the warning that it gets if it becomes a feature as it is."""
    list_values: Mapping[str, int] = field(default_factory=dict)
    """For the columns that hold lists, how many values a row has on average, if that is known."""


def decoded_bytes(schema: pa.Schema, list_values: int = 0) -> int:
    """Estimate the memory of one decoded row, whose text is mostly indices into dictionaries.

    `list_values` is how many values the row has in lists, which a type need not tell.
    """
    sizes = (_TEXT_BYTES if family(t) == "text" else dtype_bytes(t) for t in schema.types)
    return sum(sizes) + list_values * _LISTED_BYTES


class Wanted:
    """Columns to read, described once for all the files that have them."""

    def __init__(
        self,
        schema: pa.Schema,
        ordered: frozenset[str] = frozenset(),
        alone: bool = True,
        list_values: int = 0,
    ) -> None:
        self.names: list[str] = schema.names
        families = list(zip(self.names, map(family, schema.types), strict=True))
        self.text = frozenset(name for name, sort in families if sort == "text")
        self.times = frozenset(name for name, sort in families if sort == "time")
        self.ordered = ordered
        """The columns that the files hold as ordered dictionaries."""
        self.alone = alone
        """Whether too few blocks are being read to keep all threads busy with one each."""
        self.row_bytes = decoded_bytes(schema, list_values)
        self.decoded: dict[tuple[str, ...], pa.Schema] = {}
        """The schemas that a reader has made of them, by which columns it read as dictionaries."""


class Reader(Protocol):
    """Reads the files of one format."""

    def scan(self, file: File) -> Outline:
        """Learn a file's columns and its blocks' sizes."""

    def read(
        self, file: File, blocks: range, columns: Wanted, spread: Map = map
    ) -> Iterator[pa.Table]:
        """Yield the blocks' rows. `columns` exist in the file, perhaps with narrower types.

        `spread` maps a function over the threads that all the files being read share.
        """
