"""Counting a column's values to choose its categories."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.device import Array, to_host
from treemill.ingest.binning.text_checks import check_not_id
from treemill.ingest.encoding.features import text_dictionary, view_category_numbers
from treemill.ingest.schema import Category
from treemill.ingest.tables.arrow_types import family
from treemill.ingest.tables.frames import Column

_MERGE_ROWS = 1 << 16
_IDS_BEYOND_DOUBT = 1 << 20
"""With this many values, an id is refused before counting it fills the memory."""


class ValueCounts:
    """How many training rows hold each value. With `checked`, text must not be an id."""

    def __init__(self, name: str, checked: bool) -> None:
        self.name, self.checked = name, checked
        self._tables: list[pa.Table] = []
        self._waiting = 0

    def add(self, column: Column, kept: Array | None) -> None:
        """Count the rows at the positions in `kept`, or else all of them."""
        if isinstance(column, pa.Array) and family(column.type) == "text":
            indices, values = text_dictionary(self.name, column)
            indices = indices if kept is None else indices.take(to_host(kept))
            counts = np.bincount(indices.drop_null().to_numpy().astype(np.int64), None, len(values))
            table = pa.table({"value": values, "count": counts}).filter(counts > 0).drop_null()
        else:
            view = view_category_numbers(column)
            numbers, counts = (view if kept is None else view.keep(kept)).count_values(0)
            table = pa.table({"value": numbers, "count": counts})
        self._tables.append(table)
        self._waiting += table.num_rows
        if self._waiting > max(_MERGE_ROWS, 2 * self._tables[0].num_rows):
            merged = self.table()
            if self.checked and merged is not None and merged.num_rows > _IDS_BEYOND_DOUBT:
                check_not_id(self.name, merged)

    def table(self) -> pa.Table | None:
        """Return the columns `value` and `count`; None if no row has a value."""
        merged = merge_counts(self._tables)
        self._tables, self._waiting = [] if merged is None else [merged], 0
        return merged


def merge_counts(tables: Iterable[pa.Table | None]) -> pa.Table | None:
    """Add up tables of counts."""
    filled = [table for table in tables if table is not None and table.num_rows]
    if len(filled) <= 1:
        return next(iter(filled), None)
    groups = pa.concat_tables(filled).group_by("value", use_threads=False)
    sums = groups.aggregate([("count", "sum")])
    return pa.table({"value": sums["value"], "count": sums["count_sum"]})


def most_frequent(counts: pa.Table | None, limit: int) -> tuple[Category, ...]:
    """Return up to `limit` values, the most frequent first and equally frequent ones by value."""
    if counts is None:
        return ()
    order = pc.sort_indices(counts, [("count", "descending"), ("value", "ascending")])
    values = counts["value"].take(order[:limit]).to_pylist()
    return tuple(int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
