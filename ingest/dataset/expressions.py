"""Row-wise Polars SQL expressions: what they read, and their values."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.errors import ConfigError, DataError, warn
from treemill.ingest.dataset.expression_text import constants_beside, only_casts, refusal, words
from treemill.ingest.dataset.spellings import may_read_times, rows_by_spelling
from treemill.ingest.schema import Derived
from treemill.ingest.sources.foreign_columns import is_too_wide, polars_table
from treemill.ingest.tables.arrow_types import (
    LEAST_INEXACT,
    TEXT,
    convert,
    family,
    require_columns,
    value_type,
)
from treemill.ingest.tables.iso_times import is_clock, read_iso_column
from treemill.ingest.tables.periods import is_period

_RESULT, _ROW = "treemill result", "treemill row"
_WIDER = {
    **dict.fromkeys(map(pa.type_for_alias, ("i1", "i2", "i4", "i8", "u1", "u2", "u4")), "int64"),
    **dict.fromkeys((pa.float32(), pa.float64()), "double"),
}


def define(
    name: str, expression: str, types: Mapping[str, pa.DataType]
) -> tuple[Derived, pa.DataType]:
    """Check `expression` against columns of the given types. Return it with its result's type."""
    mentioned = {word: _seen_as(types[word]) for word in words(expression) if word in types}
    pl = _polars()

    def plan(columns: Mapping[str, pa.DataType]) -> Any:
        empty = {name: pa.nulls(0, dtype) for name, dtype in columns.items()}
        frame = pl.from_arrow(pa.table({**empty, _ROW: pa.nulls(0)}))
        return _query(frame, expression).collect_schema()

    def is_read(column: str) -> bool:
        # A word may be both a column and part of the syntax, as in EXTRACT(year FROM day).
        try:
            plan({other: dtype for other, dtype in mentioned.items() if other != column})
        except pl.exceptions.PolarsError:
            return True
        return False

    try:
        result = plan(mentioned)
    except pl.exceptions.ColumnNotFoundError as error:
        absent = re.search(r'"(.*?)"', str(error))
        raise UnknownColumn(absent[1] if absent else expression) from error
    except pl.exceptions.PolarsError as error:
        reason = "it summarises many rows" if "GROUP BY" in str(error) else _first_line(error)
        raise refusal(expression, reason) from error
    inputs = {column: dtype for column, dtype in mentioned.items() if is_read(column)}
    for column, dtype in inputs.items():
        if family(dtype) == "other":
            raise refusal(expression, f"it reads {column!r}, which is nested")
        for constant in constants_beside(expression, column) * (family(dtype) == "time"):
            if " - " in constant and "'" not in constant:
                raise refusal(expression, f"without quotes, {constant} is a subtraction")
    derived = Derived(name, expression, tuple((c, str(dtype)) for c, dtype in inputs.items()))
    return derived, _to_arrow(result.to_frame()[_RESULT]).type


def define_among(
    name: str, expression: str, types: Mapping[str, pa.DataType], where: str
) -> tuple[Derived, pa.DataType]:
    """Do as `define` does, and explain an input that is no column of the source called `where`."""
    try:
        return define(name, expression, types)
    except UnknownColumn as error:
        require_columns(error.args, types, "An expression's input", where)
        raise ConfigError(f"The expression {expression!r} is wrong: {error.__cause__}") from error


class UnknownColumn(LookupError):
    """An expression reads a column that is not there; the argument is its name."""


def evaluate(derived: Derived, inputs: Mapping[str, pa.Array], rows: int) -> pa.Array:
    """Return the expression's value for each row."""
    pl = _polars()
    if _evaluating_process() != os.getpid():
        raise ConfigError(
            "Expressions cannot be computed in a process that was forked after its parent computed "
            "some, since Polars would hang. Start processes with 'spawn', or make the first "
            "prediction after the fork."
        )
    columns, widened = {_ROW: pa.nulls(rows)}, []
    for name, spelled in derived.inputs:
        column = inputs[name]
        # Each call to Arrow or Polars waits for the GIL again, so common numbers share the one.
        if spelled == _WIDER.get(column.type):
            wide = pl.nth(len(columns)).cast(pl.Int64 if spelled == "int64" else pl.Float64)
            widened.append(wide if spelled == "int64" else wide.fill_nan(None))
        else:
            column = _as_type(name, column, spelled, derived)
        columns[name] = column

    def values_of(table: pa.Table) -> Any:
        # Polars takes a lone row for a constant, and then rounds a quotient otherwise. Its
        # streaming engine would make lone rows of a small batch.
        several = pa.concat_tables([table, table]).combine_chunks() if len(table) == 1 else table
        query = _query(pl.from_arrow(several).lazy().with_columns(widened), derived.expression)
        return query.collect(engine="in-memory")[_RESULT][: len(table)]

    with _explained(derived):
        table = pa.table(columns)
        is_guessed = rows > 1 and may_read_times(words(derived.expression))
        groups = rows_by_spelling(table) if is_guessed else []
        if len(groups) < 2:
            return _to_arrow(values_of(table))
        values = pl.concat([values_of(table.take(own)) for own in groups])
        return _to_arrow(values[np.argsort(np.concatenate(groups))])


@cache
def _evaluating_process() -> int:
    return os.getpid()


def result_type(derived: Derived) -> pa.DataType:
    """Return the type of an expression's values."""
    return evaluate(derived, {name: pa.nulls(0) for name, _ in derived.inputs}, 0).type


def _query(frame: Any, expression: str) -> Any:
    # Beside a plain column, SQL itself refuses an aggregate.
    words(expression)
    return frame.lazy().sql(f'SELECT "{_ROW}", ({expression}) AS "{_RESULT}" FROM self')


def _seen_as(dtype: pa.DataType) -> pa.DataType:
    """Return the widest type of its kind, so that storage never changes a result."""
    dtype = value_type(dtype)
    if family(dtype) == "text":
        return TEXT
    if pa.types.is_integer(dtype) and dtype != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(dtype) or pa.types.is_decimal(dtype) or pa.types.is_null(dtype):
        return pa.float64()
    if pa.types.is_timestamp(dtype) or is_period(dtype):
        return pa.timestamp("us", getattr(dtype, "tz", None))
    if pa.types.is_date(dtype):
        return pa.date32()
    if pa.types.is_time(dtype):
        return pa.time64("ns")
    return pa.duration("us") if pa.types.is_duration(dtype) else dtype


def _as_type(name: str, column: pa.Array, spelled: str, derived: Derived) -> pa.Array:
    zone = re.fullmatch(r"timestamp\[us, tz=(.+)\]", spelled)
    try:
        dtype = pa.timestamp("us", zone[1]) if zone else pa.type_for_alias(spelled)
        if pa.types.is_floating(value_type(column.type)):
            column = convert(column, pa.float64())
            column = pc.if_else(pc.is_nan(column), None, column)
        if column.null_count == len(column):
            return pa.nulls(len(column), dtype)
        if is_period(column.type) and dtype == pa.int64():  # As models of format 1 read it.
            return convert(column, dtype)
        is_iso = family(column.type) == "text" and (family(dtype) == "time" or is_clock(spelled))
        if is_iso:
            # Other text than ISO's may still suit the expression's own cast.
            with suppress(DataError) if only_casts(derived.expression, name) else nullcontext():
                column = read_iso_column(name, column, is_time=family(dtype) == "time")
        if family(column.type) != family(dtype):
            if not only_casts(derived.expression, name):
                raise ValueError("they are different kinds of value")
            is_spelled = family(column.type) == "number" and family(dtype) == "text"
            column = convert(column, _seen_as(column.type))
            return column.cast(dtype) if is_spelled else column
        if pa.types.is_decimal(value_type(column.type)) and dtype == pa.float64():
            return _rounded(name, column)
        if getattr(column.type, "unit", "") == "ns":
            return column.cast(options=pc.CastOptions(dtype, allow_time_truncate=True))
        return convert(column, dtype)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(
            f"Column {name!r} is {column.type}, and an expression reads it as {spelled} ({error}). "
            "Give it the type that it has in the training data."
        ) from error


def _rounded(name: str, decimals: pa.Array) -> pa.Array:
    floats = convert(decimals, pa.float64())
    if pc.max(pc.abs(floats)).as_py() >= LEAST_INEXACT:
        warn(
            f"Expressions read the decimals of {name!r} as float64, which rounds its largest whole "
            "numbers. If they are ids, store them as integers or as text."
        )
    return floats


def _to_arrow(series: Any) -> pa.Array:
    if is_too_wide(series.dtype):
        return polars_table(series.to_frame())[0].combine_chunks()
    is_fractional = series.dtype.is_decimal() and series.dtype.scale > 0
    values: pa.Array = (series.cast(float) if is_fractional else series).rechunk().to_arrow()
    return values


@contextmanager
def _explained(derived: Derived) -> Iterator[None]:
    try:
        yield
    except _polars().exceptions.PolarsError as error:
        raise DataError(
            f"The expression {derived.expression!r} failed: {_first_line(error)}. Correct it, or "
            "use TRY_CAST to make values that do not convert missing."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _polars() -> Any:
    try:
        import polars
    except ImportError as error:
        raise ConfigError("Expressions need Polars. Install treemill's 'polars' extra.") from error
    # Older releases let an aggregate through, and would compute it for each batch.
    if tuple(map(int, polars.__version__.split(".")[:2])) < (2, 1):
        raise ConfigError(
            f"Expressions need Polars 2.1 or newer, and this is {polars.__version__}. Upgrade it."
        )
    return polars
