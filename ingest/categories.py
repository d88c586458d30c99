"""Counting a column's values to choose its categories, and noticing text that is no category."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treemill.device import Array, to_host
from treemill.errors import DataError, TreemillWarning
from treemill.ingest.arrow_types import TEXT, family
from treemill.ingest.frames import Column
from treemill.ingest.schema import Category
from treemill.ingest.views import text_dictionary, view_category_numbers

_GAP = r"[\s\x{A0}\x{202F}]*"
_DIGITS = r"(\d+|\d{1,3}([,.' \x{A0}\x{202F}\x{2019}]\d{3})+|\d{1,2}(,\d\d)+,\d{3})"
_SIGN, _MONEY = r"[-+\x{2212}]?", rf"({_GAP}\p{{Sc}}{_GAP})?"
_AMOUNT = rf"{_MONEY}{_SIGN}{_MONEY}({_DIGITS}([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?{_MONEY}({_GAP}%)?"
_NUMBER = rf"^{_GAP}({_AMOUNT}-?|\({_AMOUNT}\)){_GAP}$"
_PLACEHOLDER = (
    r"(?i)^[\s\x{A0}]*([^\pL\d]*|n\.?/?[ad]\.?|nan|null|none|nil|missing|unknown|\\N|#.*)\s*$"
)
_TIME = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([ T]\d\d?:\d\d.*)?\s*$"
_FEWEST_IDS = 100
_IDS_BEYOND_DOUBT = 1 << 20
_MERGE_ROWS = 1 << 16


class ValueCounts:
    """How many training rows hold each value. With `checked`, text must look like categories."""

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
                check_text(self.name, merged)

    def table(self) -> pa.Table | None:
        """Return the columns `value` and `count`; None if no row has a value."""
        merged = merge_counts(self._tables)
        self._tables, self._waiting = [] if merged is None else [merged], 0
        return merged


def merge_counts(tables: list[pa.Table | None]) -> pa.Table | None:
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


def check_text(name: str, counts: pa.Table, *, is_label: bool = False) -> None:
    """Refuse text that is plainly numbers, dates or ids, and warn of whole numbers held as text."""
    values = counts["value"]
    if values.type != TEXT:
        return
    keep = f"To take its values as they are, use categorical=[{name!r}]."
    placeholders = pc.match_substring_regex(values, _PLACEHOLDER)
    real = values.filter(pc.invert(placeholders))
    if _all_match(real, _NUMBER):
        unusual = values.filter(pc.invert(pc.match_substring_regex(values, r"^-?\d+$")))
        if len(unusual):
            stand_ins = values.filter(placeholders)
            example = pc.min(
                stand_ins if _all_match(real, r"^-?\d*\.?\d+$") and len(stand_ins) else unusual
            )
            raise DataError(
                f"Column {name!r} is text that looks like numbers, as in {example.as_py()!r:.40}. "
                "If a CSV file has decimal commas, pass decimal=','. Otherwise write it as plain "
                f"numbers, with missing values empty, or convert it with Transform. {keep}"
            )
        if not is_label and not _is_id(counts):
            warnings.warn(
                f"Column {name!r} is whole numbers held as text, and is taken as categories. If "
                f"they are amounts, convert it with Transform. {keep}",
                TreemillWarning,
                stacklevel=2,
            )
    if _all_match(real, _TIME):
        raise DataError(
            f"Column {name!r} is text that looks like dates, such as {pc.min(real).as_py()!r:.40}. "
            "Write them as 2024-12-31 or 2024-12-31 23:59:00 in a CSV file, or convert them with "
            f"Transform, as in STRPTIME(day, '%d/%m/%Y'). {keep}"
        )
    if _is_id(counts):
        remedy = "Choose another label." if is_label else f"Leave it out with exclude=[{name!r}]."
        raise DataError(
            f"Column {name!r} looks like an id: {len(values):,} of {_total(counts):,} values are "
            f"distinct. {remedy} {keep}"
        )


def _all_match(values: pa.ChunkedArray, pattern: str) -> bool:
    parts = (values[:64], values)
    return all(pc.all(pc.match_substring_regex(part, pattern)).as_py() for part in parts)


def _total(counts: pa.Table) -> int:
    return int(pc.sum(counts["count"]).as_py())


def _is_id(counts: pa.Table) -> bool:
    return bool(counts.num_rows >= max(_FEWEST_IDS, 0.9 * _total(counts)))
