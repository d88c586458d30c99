"""What the blocks of many files hold, as far as their folders, tables' logs and footers say."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from treemill.ingest.sources.files.blocks import FileBlocks, explained
from treemill.ingest.sources.files.parquet import ParquetReader
from treemill.ingest.sources.source import Extremes
from treemill.ingest.tables.arrow_types import convert, family, value_type


def block_values(source: FileBlocks, name: str) -> pa.Array | None:
    """Return a partition key's value in each block; None if some file stores it as a column."""
    if all(name in file.keys for file in source.listing):
        values = pa.array([file.keys[name].as_py() for file in source.listing], source.types[name])
    elif name in source.keys and not any(name in own for own in _stored_names(source)):
        values = convert(source.keys[name], source.types[name])
    else:
        return None
    return values.take(_files_of_blocks(source))


def block_extremes(
    source: FileBlocks, parquet: ParquetReader, name: str, blocks: Sequence[int]
) -> Extremes:
    """Return a column's statistics in some blocks, where they are in the column's own type."""
    dtype, files = value_type(source.types[name]), _files_of_blocks(source)
    firsts = list(accumulate((len(own.block_rows) for own in source.outlines), initial=0))

    def read(index: int, own: list[int]) -> list[tuple[Any, Any]]:
        file, schema = source.listing[index], source.outlines[index].schema
        place = schema.get_field_index(name)
        stored = value_type(schema.field(place).type) if place >= 0 else pa.null()
        is_alike = stored == dtype or family(stored) == family(dtype) == "text"
        if file.format != "parquet" or file.table or not is_alike:
            return [(None, None)] * len(own)
        with explained(file):
            return parquet.extremes(file, [block - firsts[index] for block in own], name)

    by_file = [(index, list(own)) for index, own in groupby(blocks, files.tolist().__getitem__)]
    with ThreadPoolExecutor(source.threads) as pool:
        pairs = [pair for own in pool.map(lambda task: read(*task), by_file) for pair in own]
    try:
        return pa.array([p[0] for p in pairs], dtype), pa.array([p[1] for p in pairs], dtype)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return pa.nulls(len(blocks)), pa.nulls(len(blocks))  # Such as the bytes of a float16.


def _files_of_blocks(source: FileBlocks) -> np.ndarray:
    counts = [len(outline.block_rows) for outline in source.outlines]
    return np.repeat(np.arange(len(counts)), counts)


def _stored_names(source: FileBlocks) -> list[list[str]]:
    schemas = {id(outline.schema): outline.schema for outline in source.outlines}
    return [schema.names for schema in schemas.values()]
