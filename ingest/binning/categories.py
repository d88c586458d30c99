"""Counting a column's values to choose its categories."""

from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import lt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.device import Array, to_host
from treemill.ingest.binning.text_checks import check_not_id
from treemill.ingest.encoding.features import (
    as_categories,
    is_matched_by_dictionary,
    value_dictionary,
    view_category_numbers,
)
from treemill.ingest.schema import Category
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
        self.orders: set[tuple[Category, ...]] = set()
        """The dictionaries seen that say that their order means something."""

    def add(self, column: Column, kept: Array | None) -> None:
        """Count the rows at the positions in `kept`, or else all of them."""
        if isinstance(column, pa.DictionaryArray) and column.type.ordered:
            self.orders.add(as_categories(value_dictionary(self.name, column)[1].drop_null()))
        if is_matched_by_dictionary(column):
            indices, values = value_dictionary(self.name, column)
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
    # Decimals with fractions may be one float32.
    return tuple(dict.fromkeys(as_categories(counts["value"].take(order[:limit]))))


def codes_in_order(
    categories: Sequence[Category], orders: Collection[Sequence[Category]]
) -> tuple[int, ...]:
    """Return the codes in the one order that agrees with all of `orders`; () if there is none.

    Numbers that are never listed but in ascending order have that order, gaps and all.
    """
    if not orders:
        return ()
    codes = {value: code for code, value in enumerate(categories)}
    pairs = {pair for order in orders for pair in pairwise(filter(codes.__contains__, order))}
    if not isinstance(categories[0], str) and all(lt(*pair) for pair in pairs):
        pairs = set(pairwise(sorted(categories)))
    sorter = TopologicalSorter[Category](dict.fromkeys(categories, ()))
    for lower, higher in pairs:
        sorter.add(higher, lower)
    try:
        ascending = list(sorter.static_order())
    except CycleError:
        return ()
    return tuple(codes[v] for v in ascending) if pairs.issuperset(pairwise(ascending)) else ()
