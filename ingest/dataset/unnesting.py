"""Bringing the features that lie inside structs and lists to the top of each batch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from treemill.ingest.schema import Feature, Place
from treemill.ingest.tables.arrow_types import convert, family, is_plain, value_type
from treemill.ingest.tables.nested import (
    all_items,
    field_at,
    fixed_lists,
    item_columns,
    with_items,
)


@dataclass
class _Holder:
    """A struct's field or a column of lists, with the names of the items wanted of it."""

    place: Place
    numbers: dict[str, int] = field(default_factory=dict)
    others: dict[str, int] = field(default_factory=dict)


class Unnester:
    """Gives a batch a column for each of some nested features. Threads may share it.

    With `keeps_lists`, the numbers of a list get no columns of their own. They stay in one column
    of fixed-size lists of a plain type, named `Place.holder`, which kernels read as a matrix.
    """

    def __init__(self, features: Iterable[Feature], *, keeps_lists: bool) -> None:
        self._holders: dict[tuple[str, ...], _Holder] = {}
        for feature in features:
            place = feature.place
            assert place is not None
            holder = self._holders.get(place.path) or _Holder(place)
            self._holders[place.path] = holder
            if place.item is not None:
                stays = keeps_lists and feature.kind == "number" and feature.dtype != "null"
                (holder.numbers if stays else holder.others)[feature.name] = place.item

    @property
    def columns(self) -> list[str]:
        """The source's columns that hold the features."""
        return list(dict.fromkeys(path[0] for path in self._holders))

    @property
    def cells(self) -> int:
        """How many values of a row it reads, and may have to copy."""
        return sum(holder.place.length or 1 for holder in self._holders.values())

    def apply(self, batch: pa.RecordBatch, locate: Callable[[int], str]) -> pa.RecordBatch:
        """Return `batch` with the new columns. `locate` says where one of its rows is."""
        stored = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns = stored.copy()
        for path, holder in self._holders.items():
            column, name = field_at(stored[path[0]], path), holder.place.holder
            if holder.place.length is None:
                columns[name] = column
                continue
            lists, copied = fixed_lists(column, name, holder.place.length, locate), holder.others
            if family(lists.type.value_type) not in ("number", "null"):
                copied = copied | holder.numbers  # For the encoder to refuse, by their names.
            elif holder.numbers:
                columns[name] = _as_matrix(lists)
            if copied:
                columns.update(zip(copied, item_columns(lists, [*copied.values()]), strict=True))
        return pa.record_batch(list(columns.values()), list(columns))


def _as_matrix(lists: pa.FixedSizeListArray) -> pa.FixedSizeListArray:
    """Return lists of numbers in a type whose values each have whole bytes of their own."""
    dtype = value_type(lists.type.value_type)
    if dtype in (pa.bool_(), pa.null()):
        dtype = pa.int8()
    elif not is_plain(dtype):
        dtype = pa.float64()
    is_ready = dtype == lists.type.value_type
    return lists if is_ready else with_items(lists, convert(all_items(lists), dtype))
