"""From a frame's columns to the views that read as a schema's features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.cached import cached_property
from treemill.device import device_of
from treemill.errors import DataError
from treemill.ingest.encoding.column_views import ColumnViews, join, view_arrow, view_matrix
from treemill.ingest.schema import Category, Feature
from treemill.ingest.tables.arrow_types import (
    TEXT,
    ZERO_PADDED,
    convert,
    family,
    is_all_missing,
    is_plain,
    value_type,
)
from treemill.ingest.tables.frames import Column, Matrix, Piece, to_arrow
from treemill.ingest.tables.periods import PERIOD_TIME, is_period

Unseen: TypeAlias = Literal["missing", "error"]
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_HOLDS = {"number": "numbers", "text": "text", "time": "dates or times", "duration": "durations"}


class FeatureViewer:
    """Makes views that read a frame's columns as a schema's features, copying no numbers.

    Plain numbers are viewed together in one call. Text, times and categories get a lookup or an
    origin.
    """

    def __init__(self, features: Sequence[Feature], unseen: Unseen = "missing") -> None:
        self.names = [feature.name for feature in features]
        self._features, self._unseen = features, unseen
        self._coded = {
            position: _CodedViewer(feature, unseen)
            for position, feature in enumerate(features)
            if feature.kind != "number" or feature.dtype == "null"
        }
        self._arrangement: _Arrangement | None = None

    def is_encoded(self, frame: Matrix) -> bool:
        """Say whether `frame` already is the C-ordered float32 matrix of the features."""
        if frame.values.dtype != np.float32:
            return False
        flags = frame.values.flags
        aligned = getattr(flags, "aligned", True)
        return flags.c_contiguous and aligned and self._arrange(frame).is_whole

    def view(self, frame: Piece) -> ColumnViews:
        """Return the features' columns, in order."""
        arrangement = self._arrange(frame)
        if isinstance(frame, Matrix):
            plain = view_matrix(frame.values)
            plain = plain if arrangement.is_whole else plain.select(arrangement.plain)
        else:
            plain = view_arrow(frame if arrangement.is_whole else frame.select(arrangement.plain))
        if not arrangement.others:
            return plain
        others = [viewer.view(frame.column(viewer.feature.name)) for viewer in arrangement.others]
        return join([plain, *others]).select(arrangement.order)

    def _arrange(self, frame: Piece) -> "_Arrangement":
        key, arrangement = (
            frame.positions if isinstance(frame, Matrix) else frame.schema,
            self._arrangement,
        )
        if (
            arrangement is not None
            and type(key) is type(arrangement.key)
            and key == arrangement.key
        ):
            return arrangement
        others = dict(self._coded)
        if isinstance(frame, Matrix):
            places, width = [frame.positions[name] for name in self.names], frame.values.shape[1]
        else:
            index, types = {n: i for i, n in enumerate(frame.schema.names)}, frame.schema.types
            places, width = [index[name] for name in self.names], len(types)
            for position, feature in enumerate(self._features):
                if position not in others and not is_plain(types[places[position]]):
                    others[position] = _CodedViewer(feature, self._unseen)
        plain = [position for position in range(len(places)) if position not in others]
        self._arrangement = arrangement = _Arrangement(
            key=key,
            plain=[places[position] for position in plain],
            others=list(others.values()),
            order=np.argsort([*plain, *others]),
            is_whole=not others and places == list(range(width)),
        )
        return arrangement


@dataclass(frozen=True, kw_only=True)
class _Arrangement:
    """How frames of one shape hold the features."""

    key: object
    plain: list[int]
    """Where the frame has the features that are plain numbers."""
    others: "list[_CodedViewer]"
    order: NDArray[np.int64]
    """Each feature's place among the plain ones followed by the others."""
    is_whole: bool
    """Whether the frame is just the features, in order, and all plain."""


class _CodedViewer:
    """Views one column that is no plain number: a category, a time, a decimal and so on."""

    def __init__(self, feature: Feature, unseen: Unseen) -> None:
        self.feature, self.unseen = feature, unseen
        self._lookups: dict[str, Any] = {}

    def view(self, column: Column) -> ColumnViews:
        feature = self.feature
        holds = family(column.type) if isinstance(column, pa.Array) else "number"
        needs = "text" if feature.is_text else feature.kind.replace("category", "number")
        unused = feature.dtype == "null" or (feature.kind == "category" and not feature.categories)
        if unused or (holds != needs and _is_all_missing(column)):
            return _missing(column)
        if needs == "number" and not feature.exact and is_period(getattr(column, "type", None)):
            column, holds = convert(to_arrow(column), pa.int64()), "number"
        if (holds, needs) == ("number", "text") and self._as_numbers:
            return self._as_numbers.view(column)
        if holds != needs:
            found = _HOLDS.get(holds) or to_arrow(column).type
            raise DataError(
                f"Column {feature.name!r} holds {found} here, but held "
                f"{_HOLDS[needs]} in training. Give it as {_HOLDS[needs]}, in a table."
            )
        if needs == "text":
            return self._text(to_arrow(column))
        if needs != "number":
            return self._time(to_arrow(column))
        return self._number_category(column) if feature.categories else view_numbers(column)

    @cached_property
    def _known(self) -> pa.Array:
        return pa.array(self.feature.categories, TEXT)

    @cached_property
    def _as_numbers(self) -> "_CodedViewer | None":
        """The viewer for zero-padded codes that come as numbers, unless two are one number."""
        codes = [str(code) for code in self.feature.categories]
        if not all(code.isdecimal() for code in codes) or not any(map(ZERO_PADDED.match, codes)):
            return None
        numbers = tuple(map(int, codes))
        feature = replace(self.feature, categories=numbers)
        return _CodedViewer(feature, self.unseen) if len(set(numbers)) == len(codes) else None

    def _text(self, column: pa.Array) -> ColumnViews:
        indices, values = text_dictionary(self.feature.name, column)
        codes = pc.index_in(values, self._known)
        if self.unseen == "error" and codes.null_count > values.null_count:
            used = values.take(indices.unique()).drop_null()
            self._refuse(used.filter(pc.invert(pc.is_in(used, self._known))).to_pylist())
        return _view_one(indices).with_lookup(0, codes.to_numpy(zero_copy_only=False))

    def _number_category(self, column: Column) -> ColumnViews:
        if is_matched_by_dictionary(column):
            return self._decimal_category(column)
        view = view_category_numbers(column)
        if self.unseen == "error":
            known = set(self.feature.categories)
            self._refuse([v for v in view.count_values(0)[0].tolist() if v not in known])
        return view.with_categories(0, self.feature.categories, self._lookups)  # type: ignore[arg-type]

    def _decimal_category(self, column: pa.Array) -> ColumnViews:
        if not self.feature.exact:
            return self._number_category(plain_numbers(column))
        indices, values = value_dictionary(self.feature.name, column)
        codes = {value: code for code, value in enumerate(self.feature.categories)}
        if self.unseen == "error":
            used = as_categories(values.take(indices.unique()).drop_null())
            self._refuse([value for value in used if value not in codes])
        lookup = [codes.get(value, np.nan) for value in as_categories(values)]
        return _view_one(indices).with_lookup(0, lookup)

    def _time(self, column: pa.Array) -> ColumnViews:
        column, origin = time_ticks(column), self.feature.origin
        if abs(origin) * TICKS_PER_SECOND[column.type.unit] >= 2**63:
            column = column.cast(pa.timestamp("s", column.type.tz), safe=False)
        unit = TICKS_PER_SECOND[column.type.unit]
        return _view_one(column).with_origin(0, origin * unit, unit)

    def _refuse(self, values: Sequence[Category]) -> None:
        if values:
            raise DataError(
                f"Column {self.feature.name!r} holds {values[0]!r:.80}, which is not one of the "
                "model's categories. To score it as missing, use unseen='missing'."
            )


def _view_one(column: Column) -> ColumnViews:
    if isinstance(column, pa.Array):
        return view_arrow(pa.record_batch([column], [""]))
    return view_matrix(column)


def _missing(column: Column) -> ColumnViews:
    if isinstance(column, pa.Array):
        return _view_one(pa.nulls(len(column)))
    return view_matrix(column).with_categories(0, ())


def _is_all_missing(column: Column) -> bool:
    if isinstance(column, pa.Array):
        return is_all_missing(column)
    return not (column == column).any()


def plain_numbers(column: Column) -> Column:
    """Return a column of numbers in a type that kernels read."""
    if not isinstance(column, pa.Array) or is_plain(column.type):
        return column
    dtype = value_type(column.type)
    return convert(column, dtype if is_plain(dtype) else pa.float64())


def view_numbers(column: Column) -> ColumnViews:
    """View a column of numbers, however they are stored."""
    return _view_one(plain_numbers(column))


def view_category_numbers(column: Column) -> ColumnViews:
    """View numbers that name categories: whole ones exactly, and others as float32."""
    column = plain_numbers(column)
    if isinstance(column, pa.Array) and column.type == pa.float64():
        column = column.to_numpy(zero_copy_only=False)
    if not isinstance(column, pa.Array) and column.dtype == np.float64:
        xp = device_of(column).xp
        fractional = xp.floor(column) < column
        if fractional.any():
            column = xp.where(fractional, xp.where(fractional, column, 0).astype("f4"), column)
    return _view_one(column)


def is_matched_by_dictionary(column: Column) -> TypeGuard[pa.Array]:
    """Say whether a column's categories are of a type that no kernel reads: text or decimals."""
    if not isinstance(column, pa.Array):
        return False
    return family(column.type) == "text" or pa.types.is_decimal(value_type(column.type))


def value_dictionary(name: str, column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Do as `text_dictionary` does, for numbers too."""
    if family(column.type) == "text":
        return text_dictionary(name, column)
    if pa.types.is_decimal(dtype := value_type(column.type)) and dtype.bit_width < 128:
        column = convert(column, pa.decimal128(dtype.precision, dtype.scale))
    if not pa.types.is_dictionary(column.type):
        column = convert(column, value_type(column.type)).dictionary_encode()
    return column.indices, column.dictionary


def as_categories(values: pa.Array | pa.ChunkedArray) -> tuple[Category, ...]:
    """Return text as it is, whole numbers of any size as `int`, and others rounded to float32."""
    if family(values.type) == "text":
        return tuple(values.to_pylist())
    return tuple(
        int(v) if v is not None and math.isfinite(v) and v == int(v) else _rounded(v)
        for v in values.to_pylist()
    )


def _rounded(value: Any) -> float:
    near = float(np.float32(np.nan if value is None else float(value)))
    return int(near) if near.is_integer() else near


def text_dictionary(name: str, column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return a text column's indices and the values that they point to, some perhaps unused."""
    if not pa.types.is_dictionary(column.type):
        column = convert(column, value_type(column.type)).dictionary_encode()
    try:
        return column.indices, column.dictionary.cast(TEXT)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {name!r} holds bytes that are not UTF-8 text. Decode it, or leave it out "
            f"with exclude=[{name!r}]."
        ) from error


def time_ticks(column: pa.Array) -> pa.Array:
    """Return dates, times or durations in a type that has a `unit`."""
    column = convert(column, PERIOD_TIME if is_period(column.type) else value_type(column.type))
    return column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
