"""Arrow's structs and lists: the types inside them, and their values as flat columns."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.errors import DataError, suggestion
from treemill.ingest.tables.arrow_types import (
    convert,
    family,
    is_all_missing,
    unify,
    value_type,
)
from treemill.ingest.tables.buffers import arrow_numbers, numpy_flags, numpy_numbers

_LIST_IDS = {
    pa.list_(pa.null(), 1).id,
    *(kind(pa.null()).id for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)),
}


def field_types(dtype: pa.DataType) -> list[tuple[str, pa.DataType]]:
    """Return the names and types of a struct's fields; nothing for any other type."""
    dtype = value_type(dtype)
    return [(own.name, own.type) for own in dtype.fields] if pa.types.is_struct(dtype) else []


def item_type(dtype: pa.DataType) -> pa.DataType | None:
    """Return the type of a list's items if they are single values, and otherwise None."""
    dtype = value_type(dtype)
    is_list = dtype.id in _LIST_IDS
    return dtype.value_type if is_list and family(dtype.value_type) != "other" else None


def common_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type that a source would report for a column of `dtype`."""
    return unify([("", pa.schema([("", dtype)]))]).field(0).type


def field_at(column: pa.Array, path: Sequence[str]) -> pa.Array:
    """Follow a path's fields down from its column. A null struct is null in all its fields."""
    for depth, name in enumerate(path[1:], 1):
        column, outer = _decoded(column), ".".join(path[:depth])
        if not pa.types.is_struct(column.type):
            return _missing_or_refused(column, outer, f"a struct with the field {name!r}")
        if (index := column.type.get_field_index(name)) < 0:
            known = [own.name for own in column.type.fields]
            raise DataError(
                f"Column {outer!r} needs one field named {name!r}, as in training."
                f"{suggestion(name, known)} Its fields are: {', '.join(map(repr, known)):.300}."
            )
        column = pc.struct_field(column, [index])
    return column


def first_length(column: pa.Array) -> int | None:
    """Return the length of the first list that is not null, if there is one."""
    lengths = pc.list_value_length(_decoded(column)).drop_null()
    return int(lengths[0].as_py()) if len(lengths) else None


def fixed_lists(
    column: pa.Array, name: str, length: int, locate: Callable[[int], str]
) -> pa.FixedSizeListArray:
    """Return lists of any kind as lists of `length`, on the same memory unless some are null.

    `locate` says where a row of the column is, for the error about a list of another length.
    """
    column = _decoded(column)
    if item_type(column.type) is None:
        column = _missing_or_refused(column, name, f"lists of {length:,} single values")
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.list_(pa.null(), length))
    if getattr(column.type, "list_size", None) == length:
        return column
    present = numpy_flags(column.is_valid())
    lengths = numpy_numbers(pc.list_value_length(column).drop_null())
    if len(wrong := np.flatnonzero(lengths != length)):
        raise DataError(
            f"Column {name!r} has a list of {lengths[wrong[0]]:,} values in "
            f"{locate(int(np.flatnonzero(present)[wrong[0]]))}, but the first list in training has "
            f"{length:,}. Give every list that length, or null; or train with exclude=[{name!r}]."
        )
    lists = pa.FixedSizeListArray.from_arrays(column.flatten(), length)
    if not column.null_count:
        return lists
    # A null list has no items, so it borrows a neighbour's to keep the rows evenly spaced.
    spaced = _takeable(lists).take(arrow_numbers(np.maximum(present.cumsum() - 1, 0)))
    return with_items(spaced, all_items(spaced), column.is_null())


def all_items(lists: pa.FixedSizeListArray) -> pa.Array:
    """Return the items of all rows end to end, including whatever lies under a null list."""
    length = lists.type.list_size
    items: pa.Array = lists.values
    return items[lists.offset * length : (lists.offset + len(lists)) * length]


def with_items(
    lists: pa.FixedSizeListArray, items: pa.Array, nulls: pa.Array | None = None
) -> pa.FixedSizeListArray:
    """Return lists of the same shape with other items, and perhaps with other rows as `nulls`."""
    mask = lists.is_null() if nulls is None else nulls
    return pa.FixedSizeListArray.from_arrays(items, lists.type.list_size, mask=mask)


def item_columns(lists: pa.FixedSizeListArray, items: Sequence[int]) -> list[pa.Array]:
    """Return a copy of each of some items as a column."""
    values, length = all_items(_takeable(lists)), lists.type.list_size
    starts = np.arange(len(lists)) * length
    bitmap = pa.py_buffer(np.packbits(numpy_flags(lists.is_valid()), bitorder="little"))
    return [
        values.take(
            pa.Array.from_buffers(pa.int64(), len(lists), [bitmap, pa.py_buffer(starts + item)])
        )
        for item in items
    ]


def _takeable(lists: pa.FixedSizeListArray) -> pa.FixedSizeListArray:
    """Arrow cannot take rows of some encodings, such as the views in which Polars holds text."""
    items = all_items(lists)
    if pa.types.is_dictionary(items.type):
        return lists
    return with_items(lists, convert(items, common_type(items.type)))


def _decoded(column: pa.Array) -> pa.Array:
    return convert(column, value_type(column.type))


def _missing_or_refused(column: pa.Array, name: str, wanted: str) -> pa.Array:
    """A column with no values may have any type, as its writer had nothing to go by."""
    if not is_all_missing(column):
        raise DataError(
            f"Column {name!r} is {column.type!s:.80} here, but held {wanted} in training. Give it "
            "in that form."
        )
    return pa.nulls(len(column))
