"""From a frame's columns to the views that read as a schema's features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill import _cpu
from treemill.cached import cached_property
from treemill.device import CPU
from treemill.errors import DataError
from treemill.ingest.encoding.column_views import (
    ColumnViews,
    Lookup,
    Lookups,
    Number,
    join,
    view_arrow,
    view_matrix,
)
from treemill.ingest.encoding.list_views import view_lists
from treemill.ingest.encoding.values import (
    TICKS_PER_SECOND,
    as_categories,
    category_numbers,
    is_matched_by_dictionary,
    is_native_text,
    native_text,
    plain_numbers,
    time_ticks,
    value_dictionary,
    view_column,
    view_numbers,
)
from treemill.ingest.schema import Category, Feature
from treemill.ingest.tables.arrow_types import (
    ZERO_PADDED,
    convert,
    family,
    is_all_missing,
    is_plain,
    numpy_dtype,
)
from treemill.ingest.tables.frames import Column, Matrix, Piece, to_arrow
from treemill.ingest.tables.iso_times import is_clock, microseconds_reader, read_iso_column
from treemill.ingest.tables.periods import is_period

Unseen: TypeAlias = Literal["missing", "error"]
_HOLDS = {"number": "numbers", "text": "text", "time": "dates or times", "duration": "durations"}


class CellRule(NamedTuple):
    """What reads one value of a feature."""

    views: ColumnViews
    """For an int64 and for a float64. They have no buffer of their own."""
    dictionary: _cpu.Dictionary | None = None
    ticks: Callable[[object], int | None] | None = None


class FeatureViewer:
    """Makes views that read a frame's columns as a schema's features, copying no numbers.

    The columns that kernels read as they lie are viewed in one call, and all text is coded in
    another. Only times and rare types take a call each. Threads may share a viewer.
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
        flags, arrangement = frame.values.flags, self._arrange(frame)
        is_plain_numbers = arrangement.is_in_place and not self._coded
        return flags.c_contiguous and getattr(flags, "aligned", True) and is_plain_numbers

    def view(self, frame: Piece) -> ColumnViews:
        """Return the features' columns, in order."""
        arrangement = self._arrange(frame)
        if isinstance(frame, Matrix):
            direct = view_matrix(frame.values)
            direct = direct if arrangement.is_in_place else direct.select(arrangement.direct)
        else:
            direct = view_arrow(frame, arrangement.direct)
        groups = [direct.with_lookups(arrangement.lookups)]
        if arrangement.text and not isinstance(frame, Matrix):
            groups.append(_text_codes(frame, arrangement.text))
        groups += [viewer.view(frame.column(viewer.feature.name)) for viewer in arrangement.others]
        groups += [view_lists(frame.column(n)).select(i) for n, i in arrangement.lists.items()]
        return groups[0] if len(groups) == 1 else join(groups).select(arrangement.order)

    def cell_rules(self) -> "list[CellRule]":
        """Return how single values read as each feature, by the same lookups as columns do."""
        plain = _CodedViewer(Feature(""), self._unseen).cell_rule()
        coded = map(self._coded.get, range(len(self._features)))
        return [viewer.cell_rule() if viewer else plain for viewer in coded]

    def _arrange(self, frame: Piece) -> "_Arrangement":
        is_matrix, known = isinstance(frame, Matrix), self._arrangement
        key = (frame.values.dtype, frame.positions) if isinstance(frame, Matrix) else frame.schema
        if known is not None and isinstance(known.key, tuple) == is_matrix and key == known.key:
            return known
        if isinstance(frame, Matrix):
            index = frame.positions
            types = [pa.from_numpy_dtype(frame.values.dtype)] * frame.values.shape[1]
        else:
            index, types = {n: i for i, n in enumerate(frame.schema.names)}, frame.schema.types
        direct: dict[int, int] = {}
        lookups, text, others = {}, {}, {}
        lists: dict[str, dict[int, int | None]] = {}
        for position, feature in enumerate(self._features):
            if feature.place and feature.name not in index:
                lists.setdefault(feature.place.holder, {})[position] = feature.place.item
                continue
            place, viewer = index[feature.name], self._coded.get(position)
            if viewer and viewer.reads_text(types[place]):
                text[position] = place, viewer
            elif viewer and (lookup := viewer.direct_lookup(types[place])):
                lookups[len(direct)], direct[position] = lookup, place
            elif viewer or not is_plain(types[place]):
                others[position] = viewer or _CodedViewer(feature, self._unseen)
            else:
                direct[position] = place
        self._arrangement = known = _Arrangement(
            key=key,
            direct=np.array(list(direct.values()), np.int64),
            lookups=Lookups(lookups),
            text=dict(text.values()),
            others=list(others.values()),
            lists={name: np.array([*own.values()], np.int64) for name, own in lists.items()},
            order=np.argsort([*direct, *text, *others, *chain(*lists.values())]),
            is_in_place=list(direct.values()) == list(range(len(types))),
        )
        return known


@dataclass(frozen=True, kw_only=True)
class _Arrangement:
    """How frames of one shape hold the features."""

    key: object
    direct: NDArray[np.int64]
    """Where the frame has the features that kernels read as they lie."""
    lookups: Lookups
    """For those of them that are categories."""
    text: "dict[int, _CodedViewer]"
    """By their places in the frame."""
    others: "list[_CodedViewer]"
    lists: dict[str, NDArray[np.int64]]
    """For each column of lists, the items that are features and have no column of their own."""
    order: NDArray[np.int64]
    """Each feature's place among the direct ones, followed by the text, others and lists."""
    is_in_place: bool
    """Whether the frame is just the direct features, in order."""


class _CodedViewer:
    """Views one column that is no plain number: a category, a time, a decimal and so on."""

    def __init__(self, feature: Feature, unseen: Unseen) -> None:
        self.feature, self.unseen = feature, unseen
        self._lookups: dict[str, Lookups] = {}
        self._is_unused = feature.dtype == "null" or (
            feature.kind == "category" and not feature.categories
        )

    def reads_text(self, dtype: pa.DataType) -> bool:
        """Say whether `_text_codes` takes a column of this type as it lies."""
        return self.feature.is_text and not self._is_unused and is_native_text(dtype)

    def direct_lookup(self, dtype: pa.DataType) -> Lookup | None:
        """Return the lookup that is all that a column of this type needs, if there is one."""
        if not is_plain(dtype):
            return None
        if self._is_unused:
            return Lookup(())
        feature = self.feature
        if not feature.categories or feature.is_text or self.unseen == "error":
            return None
        storage = numpy_dtype(dtype).str[1:]
        return None if dtype == pa.float64() else self._lookups_for(storage).tables[0]

    def view(self, column: Column) -> ColumnViews:
        feature = self.feature
        holds = family(column.type) if isinstance(column, pa.Array) else "number"
        needs = "text" if feature.is_text else feature.kind.replace("category", "number")
        if self._is_unused or (holds != needs and _is_all_missing(column)):
            return _missing(column)
        if needs == "number" and not feature.exact and is_period(getattr(column, "type", None)):
            column, holds = convert(to_arrow(column), pa.int64()), "number"
        if (holds, needs) == ("number", "text") and self._as_numbers:
            return self._as_numbers.view(column)
        if holds == "text" and (needs == "time" or is_clock(feature.dtype)):
            column = read_iso_column(feature.name, to_arrow(column), is_time=needs == "time")
            holds = family(column.type)
        if holds != needs:
            found = _HOLDS.get(holds) or to_arrow(column).type
            raise DataError(
                f"Column {feature.name!r} holds {found} here, but held "
                f"{_HOLDS[needs]} in training. Give it as {_HOLDS[needs]}, in a table."
            )
        if needs == "text":
            text = pa.record_batch([native_text(feature.name, to_arrow(column))], [feature.name])
            return _text_codes(text, {0: self})
        if needs != "number":
            return self._time(to_arrow(column))
        return self._number_category(column) if feature.categories else view_numbers(column)

    def cell_rule(self) -> CellRule:
        feature = self.feature
        if self._is_unused:
            return CellRule(join([view_column(pa.nulls(1))] * 2))
        views = join([view_matrix(np.zeros(1, storage)) for storage in ("i8", "f8")])
        if feature.is_text:
            return CellRule(views, dictionary=self.dictionary)
        if feature.kind == "category":
            both = [self._lookups_for(storage).tables[0] for storage in ("i8", "f8")]
            return CellRule(views.with_lookups(Lookups(dict(enumerate(both)))))
        if feature.kind == "number":
            return CellRule(views)
        unit = TICKS_PER_SECOND["us"]
        if abs(feature.origin) * unit >= 2**63:
            return CellRule(views, ticks=lambda value: None)
        ticks = microseconds_reader(feature.dtype, is_time=feature.kind == "time")
        return CellRule(views.with_origin(0, feature.origin * unit, unit), ticks=ticks)

    @cached_property
    def dictionary(self) -> _cpu.Dictionary:
        """The codes of the categories, which are text."""
        return CPU.native.Dictionary(list(map(str, self.feature.categories)))

    @cached_property
    def _as_numbers(self) -> "_CodedViewer | None":
        """The viewer for zero-padded codes that come as numbers, unless two are one number."""
        codes = [str(code) for code in self.feature.categories]
        if not all(code.isdecimal() for code in codes) or not any(map(ZERO_PADDED.match, codes)):
            return None
        numbers = tuple(map(int, codes))
        feature = replace(self.feature, categories=numbers)
        return _CodedViewer(feature, self.unseen) if len(set(numbers)) == len(codes) else None

    def _lookups_for(self, storage: str) -> Lookups:
        if storage not in self._lookups:
            categories = cast(Sequence[Number], self.feature.categories)
            self._lookups[storage] = Lookups({0: Lookup.of_categories(categories, storage)})
        return self._lookups[storage]

    def _number_category(self, column: Column) -> ColumnViews:
        if is_matched_by_dictionary(column):
            return self._decimal_category(column)
        view = view_column(category_numbers(column))
        if self.unseen == "error":
            known = set(self.feature.categories)
            self.refuse([v for v in view.count_values(0)[0].tolist() if v not in known])
        return view.with_lookups(self._lookups_for(view.storage(0)))

    def _decimal_category(self, column: pa.Array) -> ColumnViews:
        if not self.feature.exact:
            return self._number_category(plain_numbers(column))
        indices, values = value_dictionary(self.feature.name, column)
        codes = {value: code for code, value in enumerate(self.feature.categories)}
        if self.unseen == "error":
            used = as_categories(values.take(indices.unique()).drop_null())
            self.refuse([value for value in used if value not in codes])
        lookup = [codes.get(value, np.nan) for value in as_categories(values)]
        return view_column(indices).with_lookups(Lookups({0: Lookup(lookup)}))

    def _time(self, column: pa.Array) -> ColumnViews:
        column, origin = time_ticks(column), self.feature.origin
        if abs(origin) * TICKS_PER_SECOND[column.type.unit] >= 2**63:
            column = column.cast(pa.timestamp("s", column.type.tz), safe=False)
        unit = TICKS_PER_SECOND[column.type.unit]
        return view_column(column).with_origin(0, origin * unit, unit)

    def refuse(self, values: Sequence[Category]) -> None:
        """Raise the error for values that are no categories, if there are any."""
        if values:
            raise DataError(
                f"Column {self.feature.name!r} holds {values[0]!r:.80}, which is not one of the "
                "model's categories. To score it as missing, use unseen='missing'."
            )


def _text_codes(batch: pa.RecordBatch, viewers: dict[int, _CodedViewer]) -> ColumnViews:
    """View the codes of the text columns at some places."""
    dictionaries = [viewer.dictionary for viewer in viewers.values()]
    codes, unknown = CPU.native.find_columns(batch.__arrow_c_array__(), list(viewers), dictionaries)
    for (place, viewer), row in zip(viewers.items(), unknown, strict=True):
        if row >= 0 and viewer.unseen == "error":
            viewer.refuse([batch.column(place)[row].as_py()])
    return view_matrix(codes.T)


def _missing(column: Column) -> ColumnViews:
    if isinstance(column, pa.Array):
        return view_column(pa.nulls(len(column)))
    return view_matrix(column).with_lookups(Lookups({0: Lookup(())}))


def _is_all_missing(column: Column) -> bool:
    if isinstance(column, pa.Array):
        return is_all_missing(column)
    return not (column == column).any()
