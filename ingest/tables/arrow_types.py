"""What each Arrow type means to a model, and the one type that holds a column of many files."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.errors import DataError, suggestion, warn
from treemill.ingest.tables.periods import PERIOD_TIME, is_period, period_starts, period_type

Family: TypeAlias = Literal["null", "number", "text", "time", "duration", "other"]
ArrowColumn = TypeVar("ArrowColumn", pa.Array, pa.ChunkedArray)
TEXT = pa.large_string()
ZERO_PADDED = re.compile(r"\s*-?0\d")
"""Matches the start of digits that lose something by becoming a number."""
WHOLE_DECIMAL = pa.decimal128(38, 0)
"""The type of whole numbers that no 64-bit integer holds."""
LEAST_INEXACT = 2**53
"""From here on, one float64 may stand for several whole numbers."""
_MOST_WARNINGS = 10

_TEXT_IDS = {
    dtype.id
    for dtype in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    )
}
_PLAIN_IDS = {pa.from_numpy_dtype(np.dtype(code)).id for code in "?bhiqBHIQefd"}


def is_plain(dtype: pa.DataType) -> bool:
    """Say whether kernels read this type of number as it lies."""
    return dtype.id in _PLAIN_IDS


def value_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type of the values, however they are encoded."""
    if isinstance(dtype, pa.DictionaryType | pa.RunEndEncodedType):
        return value_type(dtype.value_type)
    if isinstance(dtype, pa.BaseExtensionType) and not is_period(dtype):
        return value_type(dtype.storage_type)
    return dtype


def family(dtype: pa.DataType) -> Family:
    """Say what sort of values a type holds."""
    dtype = dtype if is_plain(dtype) else value_type(dtype)
    if is_plain(dtype) or pa.types.is_decimal(dtype):
        return "number"
    if dtype.id in _TEXT_IDS:
        return "text"
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype) or is_period(dtype):
        return "time"
    if pa.types.is_duration(dtype) or pa.types.is_time(dtype):
        return "duration"
    return "null" if pa.types.is_null(dtype) else "other"


def is_all_missing(column: pa.Array | pa.ChunkedArray) -> bool:
    """Say whether an Arrow column holds only nulls and NaN."""
    return not pc.any(pc.invert(pc.is_null(column, nan_is_null=True))).as_py()


def require_columns(names: Iterable[str], known: Collection[str], role: str, where: str) -> None:
    """Refuse the first of `names` that is not `known`."""
    for name in names:
        if name not in known:
            listed = ", ".join(f"{n!r:.60}" for n in islice(known, 12)) + ", ..." * (
                len(known) > 12
            )
            alike = next((n for n in known if n.strip().lower() == name.strip().lower()), name)
            raise DataError(
                f"{role} {name!r} is not a column of {where}.{suggestion(alike, known)} "
                + (f"Its columns are: {listed}." if listed else "It is empty.")
            )


def unify(schemas: Sequence[tuple[str, pa.Schema]]) -> pa.Schema:
    """Return a schema that holds every named schema's values, with columns as first seen.

    A column whose types cannot be joined gets a stand-in type, and `select` refuses it:
    it does no harm while it is excluded.
    """
    seen: dict[str, list[tuple[pa.DataType, str]]] = {}
    previous = None
    for where, schema in schemas:
        if previous is not None and schema.equals(previous):
            continue
        previous = schema
        if len(set(schema.names)) < len(schema):
            twice = Counter(schema.names).most_common(1)[0][0]
            raise DataError(f"{where} has more than one column named {twice!r}. Rename them.")
        for name, dtype in zip(schema.names, schema.types, strict=True):
            if isinstance(dtype, pa.BaseExtensionType):
                dtype = period_type(schema.field(name)) or dtype
            types = seen.setdefault(name, [])
            if not types or all(dtype != other for other, _ in types):
                types.append((dtype, where))
    return pa.schema([_unified_field(name, types) for name, types in seen.items()])


def _unified_field(name: str, types: Sequence[tuple[pa.DataType, str]]) -> pa.Field:
    if len(types) == 1 and is_plain(types[0][0]):
        return pa.field(name, types[0][0])
    common, first = pa.null(), ""
    for dtype, where in types:
        joined = _join(common, dtype)
        if joined is None:
            conflict = f"is {common} in {first} but {dtype} in {where}"
            return pa.field(name, pa.null(), metadata={"conflict": conflict})
        if pa.types.is_null(common):
            first = where
        common = joined
    ordered = any(getattr(dtype, "ordered", False) for dtype, _ in types)
    if family(common) == "number" and any(pa.types.is_dictionary(dtype) for dtype, _ in types):
        common = pa.dictionary(pa.int32(), common, ordered)
    return pa.field(name, common, metadata={"ordered": ""} if ordered else None)


def _join(known: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    other = value_type(other)
    if other in (pa.string_view(), pa.binary_view()):
        other = TEXT if other == pa.string_view() else pa.large_binary()
    if pa.types.is_null(known) or pa.types.is_null(other) or known == other:
        return known if pa.types.is_null(other) else other
    if family(known) != family(other):
        return None
    if family(known) == "text":
        return TEXT
    if family(known) == "number":
        return _join_numbers(known, other)
    if is_period(known) or is_period(other):
        return _join(*(PERIOD_TIME if is_period(dtype) else dtype for dtype in (known, other)))
    if family(known) == "time":
        zones = [dtype.tz for dtype in (known, other) if pa.types.is_timestamp(dtype)]
        units = [getattr(dtype, "unit", "ms") for dtype in (known, other)]
        if len({zone is None for zone in zones}) > 1:
            return None
        return pa.timestamp(max(units, key=["s", "ms", "us", "ns"].index), (zones or [None])[0])
    return _promote(known, other)


def _join_numbers(known: pa.DataType, other: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(known) or pa.types.is_decimal(other):
        exact = not (pa.types.is_floating(known) or pa.types.is_floating(other))
        # Arrow's own promotion leaves an integer one digit short.
        wide = (t if pa.types.is_decimal(t) else pa.decimal128(20) for t in (known, other))
        return (exact and _promote(*wide)) or pa.float64()
    # Arrow joins int64 and uint64 as int64, and NumPy as float64.
    both = numpy_dtype(known), numpy_dtype(other)
    joined = np.promote_types(*both)
    is_rounded = joined.kind == "f" and all(dtype.kind != "f" for dtype in both)
    return WHOLE_DECIMAL if is_rounded else pa.from_numpy_dtype(joined)


def _promote(known: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    schemas = [pa.schema([("", dtype)]) for dtype in (known, other)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def numpy_dtype(dtype: pa.DataType) -> np.dtype[Any]:
    """Return the NumPy type of a type that `is_plain`."""
    return np.dtype({"halffloat": "f2", "float": "f4", "double": "f8"}.get(str(dtype), str(dtype)))


def has_conflict(field: pa.Field) -> bool:
    """Say whether `unify` found no type for the column."""
    return b"conflict" in (field.metadata or {})


def is_ordered(field: pa.Field) -> bool:
    """Say whether a column is an ordered category, or was one before `unify` made it plain text."""
    is_dictionary = isinstance(field.type, pa.DictionaryType)
    return bool(is_dictionary and field.type.ordered) or b"ordered" in (field.metadata or {})


def select(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    """Return the named columns' schema, refusing a column whose types could not be joined."""
    fields = [schema.field(name) for name in names]
    for field in fields:
        if has_conflict(field):
            raise DataError(
                f"Column {field.name!r} {field.metadata[b'conflict'].decode()}. Rewrite one of "
                f"them with the other's type, or leave it out with exclude=[{field.name!r}]."
            )
    return pa.schema(fields)


def warn_of_absent_columns(schemas: Sequence[tuple[str, pa.Schema]], names: Sequence[str]) -> None:
    """Warn of the columns among `names` that some of the named schemas lack."""
    lacking: dict[str, list[str]] = {}
    previous, absent = None, set()
    for where, schema in schemas:
        if schema is not previous:
            previous, absent = schema, set(names).difference(schema.names)
        for name in absent:
            lacking.setdefault(name, []).append(where)
    absent_somewhere = [name for name in names if name in lacking]
    for number, name in enumerate(absent_somewhere[:_MOST_WARNINGS], 1):
        more = len(absent_somewhere) - number if number == _MOST_WARNINGS else 0
        warn(
            f"Column {name!r} is absent from {len(lacking[name])} of {len(schemas)} files, such as "
            f"{lacking[name][0]}, and counts as missing there. Check that it was not renamed."
            + f" So are {more:,} more columns, which `treemill inspect` lists."
            * bool(more)
        )


def conform(table: pa.Table, schema: pa.Schema, where: str, *, exact: bool) -> pa.Table:
    """Give `table` the columns and types of `schema`; an absent column becomes nulls.

    Unless `exact`, text keeps its encoding, so that a dictionary is not spelled out.
    """
    if table.schema.equals(schema):
        return table
    present = dict(zip(table.column_names, table.columns, strict=True))
    columns = []
    for name, dtype in zip(schema.names, schema.types, strict=True):
        column = present.get(name)
        if column is None:
            column = pa.chunked_array([pa.nulls(table.num_rows, dtype)])
        elif column.type != dtype and (exact or not family(column.type) == family(dtype) == "text"):
            try:
                column = convert(column, dtype)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(
                    f"Column {name!r} of {where} is {column.type} and does not fit its type "
                    f"elsewhere, {dtype} ({error}). Give it one type, or use exclude."
                ) from error
        columns.append(column)
    return pa.table(columns, names=schema.names)


def convert(column: ArrowColumn, dtype: pa.DataType) -> ArrowColumn:
    """Cast an Arrow column of any encoding. Only rounding to float64 may change a value."""
    if column.type == dtype:
        return column
    if pa.types.is_dictionary(dtype):
        return _as_dictionary(column, dtype)
    if isinstance(column.type, pa.BaseExtensionType) or is_period(dtype):
        return _convert_extension(column, dtype)
    if pa.types.is_floating(column.type) and not pa.types.is_floating(dtype):
        column = column.cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)
    if isinstance(column.type, pa.RunEndEncodedType):
        column = pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(column.type.index_type, dtype))
    if column.type == pa.bool_() and dtype != pa.bool_():
        column = column.cast(pa.int8())
    return column.cast(options=pc.CastOptions(dtype, allow_float_truncate=dtype == pa.float64()))


def _as_dictionary(column: ArrowColumn, dtype: pa.DataType) -> ArrowColumn:
    if pa.types.is_dictionary(column.type):
        return column.cast(dtype)
    values = convert(column, dtype.value_type)
    if not dtype.ordered:
        return values.dictionary_encode()
    # Parquet keeps no order for categories that are numbers; pandas would have sorted them too.
    ascending = values.unique().drop_null().sort()
    indices: ArrowColumn = pc.index_in(values, ascending)
    return _each_chunk(
        indices, dtype, lambda own: pa.DictionaryArray.from_arrays(own, ascending, ordered=True)
    )


def _convert_extension(column: ArrowColumn, dtype: pa.DataType) -> ArrowColumn:
    own = period_type(pa.field("", column.type)) or column.type
    stored = column.cast(getattr(column.type, "storage_type", column.type))
    if is_period(dtype):
        wrapped: ArrowColumn = dtype.wrap_array(stored.cast(pa.int64()))
        return wrapped
    if is_period(own) and family(dtype) == "time":
        stored = _each_chunk(stored, PERIOD_TIME, lambda ordinals: period_starts(ordinals, own))
    return convert(stored, dtype)


def _each_chunk(
    column: ArrowColumn, dtype: pa.DataType, change: Callable[[pa.Array], pa.Array]
) -> ArrowColumn:
    if isinstance(column, pa.ChunkedArray):
        changed: Any = pa.chunked_array(list(map(change, column.chunks)), dtype)
    else:
        changed = change(column)
    return cast(ArrowColumn, changed)


def check_names(names: Iterable[str]) -> None:
    """Refuse column names that Arrow cannot hold."""
    for name in names:
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise DataError(
                f"The column name {name!r:.80} is not valid Unicode: it was decoded with the wrong "
                "encoding, or cut short. Rename the column."
            )
