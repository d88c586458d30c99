"""The rows that a service gets: so few that making Arrow's columns would take most of the time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.device import CPU
from treemill.ingest.encoding.column_views import join
from treemill.ingest.encoding.features import FeatureViewer, Unseen
from treemill.ingest.encoding.nested_rows import NestedRows
from treemill.ingest.encoding.presence import FEWEST_JUDGED_ROWS
from treemill.ingest.encoding.values import is_native_text
from treemill.ingest.schema import Schema
from treemill.ingest.sources.foreign_columns import is_mapping, library_of
from treemill.ingest.tables.arrow_types import is_plain

_MOST_CELLS = 4096
"""In a frame. Beyond this, making Python's values of its cells costs more than it saves."""


def as_table_if_row(data: Any, inputs: Sequence[str], nested: NestedRows) -> Any:
    """Return a mapping of names to single values as a list of that one row, and others as they are.

    Only the `inputs` decide, so a row may have lists that the model does not read.
    """
    if not is_mapping(data):
        return data
    single = {name: value for name, value in data.items() if nested.is_one_value(name, value)}
    if single and all(name in single for name in inputs if name in data):
        return [single]
    return data


class FewRowsEncoder:
    """Encodes cell by cell in one native call, with the views and dictionaries of `viewer`.

    It leaves rare types, and all that is an error, to the columns' path. Threads may share it.
    """

    def __init__(
        self, schema: Schema, viewer: FeatureViewer, unseen: Unseen, takes_matrices: bool
    ) -> None:
        rules = viewer.cell_rules()
        self._views = join([rule.views for rule in rules])  # They keep the lookups alive.
        self._names = schema.names
        self._nested = NestedRows(schema.nested)
        self._has_times = any(rule.ticks for rule in rules)
        self.reader = CPU.native.CellReader(
            self._names,
            self._views.views.view(np.uint8),
            [rule.dictionary for rule in rules],
            [rule.ticks for rule in rules],
            unseen == "error",
            takes_matrices,
        )

    def encode(self, data: Any) -> NDArray[np.float32] | None:
        """Return the features of a few rows on the host, or None if `data` is anything else."""
        if type(data) is dict:
            row = self._read([data])
            return self._read(self._rows_of_columns(data)) if row is None else row
        if type(data) is np.ndarray:
            return self.reader.read_matrix(data) if data.ndim and _is_few(len(data)) else None
        return self._read(data if type(data) is list else self._rows_of_frame(data))

    def _read(self, rows: list[Any]) -> NDArray[np.float32] | None:
        if not _is_few(len(rows)):
            return None
        flat = list(map(self._nested.flattened, rows)) if self._nested.columns else rows
        return self.reader.read_rows(flat)

    def _rows_of_columns(self, columns: dict[str, Any]) -> list[Any]:
        lengths = {len(own) if type(own) is list else 0 for own in columns.values()}
        if len(lengths) != 1 or not _is_few(lengths.pop()):
            return []
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _rows_of_frame(self, frame: Any) -> list[Any]:
        is_arrow, library = isinstance(frame, pa.Table | pa.RecordBatch), library_of(frame)
        is_frame = is_arrow or library in ("pandas", "polars")
        shape: tuple[int, ...] = getattr(frame, "shape", ()) if is_frame else ()
        if len(shape) != 2 or not _is_few(shape[0]) or shape[0] * shape[1] > _MOST_CELLS:
            return []
        names = frame.schema.names if is_arrow else list(frame.columns)
        if len(known := set(names)) < len(names) or not known.issuperset(self._names):
            return []
        if not known.isdisjoint(self._nested.columns):
            return []
        if library == "pandas":
            return [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]
        if is_arrow:
            chosen = frame.select(self._names)
            is_exact = all(is_plain(own) or is_native_text(own) for own in chosen.schema.types)
            return list(chosen.to_pylist()) if is_exact else []
        if self._has_times:  # Polars' values would lose their nanoseconds.
            return []
        columns = {name: frame.get_column(name).to_list() for name in self._names}
        return self._rows_of_columns(columns)


def _is_few(rows: int) -> bool:
    """More rows are checked for columns that have lost their values, on the columns' path."""
    return 0 < rows < FEWEST_JUDGED_ROWS
