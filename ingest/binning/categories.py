"""Counting the values of the categorical columns, and choosing their categories."""

from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import lt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.device import CPU, Array, to_host
from treemill.ingest.binning.text_checks import check_not_id
from treemill.ingest.dataset.stream import TRAINING, RowStream
from treemill.ingest.encoding.column_views import ColumnViews, Lookup, key_type, view_matrix
from treemill.ingest.encoding.features import FeatureViewer
from treemill.ingest.encoding.floats import to_floats
from treemill.ingest.encoding.values import (
    as_categories,
    category_numbers,
    is_matched_by_dictionary,
    is_native_text,
    native_text,
    value_dictionary,
    view_column,
)
from treemill.ingest.schema import Category, Feature
from treemill.ingest.tables.arrow_types import TEXT, family, is_plain, numpy_dtype
from treemill.ingest.tables.buffers import arrow_numbers, numpy_numbers
from treemill.ingest.tables.frames import Matrix, Piece, to_arrow

_MANY_VALUES = 1 << 20
_MOST_INDEXED = 1 << 14
"""A lookup goes to the GPU with every batch, so for more values it lists only the categories."""


class ValueCounts:
    """How many training rows hold each of a column's values. With `checked`, it must be no id."""

    def __init__(self, name: str, checked: bool) -> None:
        self.name, self.checked = name, checked
        self.dictionary = CPU.native.Dictionary([])
        self.dtype: pa.DataType | None = None
        """The type of the values in `table`."""
        self.orders: set[tuple[Category, ...]] = set()
        """The dictionaries seen that say that their order means something."""
        self._is_judged = False

    def takes_as_it_lies(self, dtype: pa.DataType) -> bool:
        """Say whether a column of this type can be counted without `prepared`."""
        if is_native_text(dtype) and not getattr(dtype, "ordered", False):
            self.dtype = TEXT
        elif is_plain(dtype) and dtype != pa.float64():
            self._note_numbers(numpy_dtype(dtype).str[1:])
        else:
            return False
        return True

    def prepared(self, column: pa.Array) -> pa.Array:
        """Return a column as text or numbers that native code reads."""
        if isinstance(column, pa.DictionaryArray) and column.type.ordered:
            self.orders.add(as_categories(value_dictionary(self.name, column)[1].drop_null()))
        if family(column.type) == "text":
            self.dtype = TEXT
            return native_text(self.name, column)
        if is_matched_by_dictionary(column):
            indices, decimals = value_dictionary(self.name, column)
            self.dtype = decimals.type
            return pa.DictionaryArray.from_arrays(indices, decimals.cast(TEXT))
        numbers = to_arrow(category_numbers(column))
        self._note_numbers(view_column(numbers).storage(0))
        return numbers

    def add_column(self, column: Array, kept: Array | None) -> None:
        """Count a matrix's column on the device that holds it."""
        view = view_column(category_numbers(column))
        values, counts = (view if kept is None else view.keep(kept)).count_values(0)
        self._note_numbers(view.storage(0))
        self.dictionary.add_numbers(values.view(np.int64), counts)

    def check_size(self, stream: RowStream) -> None:
        """Refuse an id before counting it fills the memory.

        What has been counted depends on the threads, so the source's first rows decide.
        """
        if self._is_judged or not self.checked or self.dictionary.size() <= _MANY_VALUES:
            return
        self._is_judged, first = True, ValueCounts(self.name, checked=False)
        for batch in stream.batches([self.name], 0, min(3 * _MANY_VALUES, stream.source.rows)):
            ValueCounter([first]).add(batch.frame, batch.kept(TRAINING))
        if (table := first.table()) is not None and len(table) > _MANY_VALUES:
            check_not_id(self.name, table)

    def table(self) -> pa.Table | None:
        """Return the columns `value` and `count`; None if no counted row has a value."""
        if (seen := self._seen()) is None:
            return None
        counted = np.flatnonzero(numpy_numbers(seen["count"]))
        table = seen if len(counted) == len(seen) else seen.take(arrow_numbers(counted))
        return table.select(["value", "count"]) if len(table) else None

    def _seen(self) -> pa.Table | None:
        """Return every value with its count and its id, even if only other sets' rows hold it."""
        ids, counts, ends, keys = self.dictionary.contents()
        if self.dtype is None or not len(ids):
            return None
        if is_plain(self.dtype):
            values = arrow_numbers(keys.view(numpy_dtype(self.dtype)))
        else:
            buffers = [None, pa.py_buffer(ends), pa.py_buffer(keys)]
            values = pa.Array.from_buffers(TEXT, len(ids), buffers).cast(self.dtype)
        return pa.table({"value": values, "count": arrow_numbers(counts), "id": arrow_numbers(ids)})

    def codes(self, feature: Feature) -> Lookup:
        """Return the lookup from the ids that `ValueCounter.add` gave to the codes of `feature`."""
        if (table := self._seen()) is None:
            return Lookup(())
        values = pa.record_batch([table["value"].chunk(0)], [self.name])
        codes = np.full(self.dictionary.size(), np.nan, np.float32)
        codes[numpy_numbers(table["id"])] = to_floats(FeatureViewer([feature]).view(values), CPU)[
            :, 0
        ]
        if len(codes) <= _MOST_INDEXED:
            return Lookup(codes)
        ids = np.flatnonzero(codes == codes)
        return Lookup(codes[ids], ids)

    def _note_numbers(self, storage: str) -> None:
        if storage != "null":
            self.dtype = pa.from_numpy_dtype(np.dtype(key_type(storage)))


class ValueCounter:
    """Counts several columns of each batch in one call. Threads may share it."""

    def __init__(self, counts: Sequence[ValueCounts]) -> None:
        self._counts, self._dictionaries = counts, [own.dictionary for own in counts]
        self._arrangement: tuple[pa.Schema, list[int], dict[int, ValueCounts]] | None = None

    def add(self, frame: Piece, kept: Array | None) -> ColumnViews | None:
        """Count the rows at the positions in `kept`, or else all of them.

        Of a record batch, it returns the id of the value in every row, kept or not.
        """
        if isinstance(frame, Matrix):
            for own in self._counts:
                own.add_column(frame.column(own.name), kept)
            return None
        known = self._arrangement
        if known is None or not frame.schema.equals(known[0]):
            index, types = {n: i for i, n in enumerate(frame.schema.names)}, frame.schema.types
            columns = {index[own.name]: own for own in self._counts}
            rare = {i: own for i, own in columns.items() if not own.takes_as_it_lies(types[i])}
            self._arrangement = known = frame.schema, list(columns), rare
        _, places, rare = known
        for place, own in rare.items():
            frame = frame.set_column(place, own.name, own.prepared(frame.column(place)))
        counted = None if kept is None else to_host(kept)
        batch = frame.__arrow_c_array__()
        return view_matrix(CPU.native.learn_columns(batch, places, self._dictionaries, counted).T)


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
    keys = [("count", "descending"), ("value", "ascending")]
    order = pc.select_k_unstable(counts, min(limit, len(counts)), keys)
    # Decimals with fractions may be one float32.
    return tuple(dict.fromkeys(as_categories(counts["value"].take(order))))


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
