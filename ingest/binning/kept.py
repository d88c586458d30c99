"""The columns that are kept beside the bins, with their own values, for users' functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treemill.cached import cached_property
from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.binning.binning import require_fit
from treemill.ingest.encoding.values import TICKS_PER_SECOND, text_dictionary, time_ticks
from treemill.ingest.tables.arrow_types import TEXT, convert, family, value_type
from treemill.ingest.tables.buffers import numpy_flags, numpy_numbers

_TIMES = {"time": "datetime64", "duration": "timedelta64"}
_TEXT = "object"
_DTYPES = (
    "int64",
    "float64",
    _TEXT,
    *(f"{kind}[{unit}]" for kind in _TIMES.values() for unit in TICKS_PER_SECOND),
)


class KeptForm(NamedTuple):
    """How one line of `KeptColumns.cells` is read."""

    name: str
    dtype: str
    """NumPy's name for the values' type. The cells hold their bits, or for text their positions."""
    texts: tuple[str, ...] = ()
    """The sorted texts that any worker has. The position after the last is a missing one."""


@dataclass(frozen=True, eq=False)
class KeptColumns:
    """One worker's share of a set's kept columns, on the host."""

    forms: tuple[KeptForm, ...]
    cells: NDArray[np.int64]
    """Shaped (columns, rows)."""

    @classmethod
    def of(cls, columns: Mapping[str, Sequence[pa.Array]], collective: Collective) -> Self:
        """Join pieces of `plain_values`. Every worker must call this, and gets the same forms."""
        forms, lines = zip(*(_stored(*own, collective) for own in columns.items()), strict=True)
        return cls(forms, np.stack(lines))

    @classmethod
    def from_stored(cls, forms: Sequence[Any], cells: NDArray[np.int64], rows: int) -> Self:
        """Rebuild what a file holds, having checked it."""
        own = tuple(KeptForm(name, dtype, tuple(texts)) for name, dtype, texts in forms)
        require_fit(cells.dtype == np.int64 and cells.shape == (len(own), rows), "kept columns")
        for form, line in zip(own, cells, strict=True):
            is_text = all(isinstance(text, str) for text in (form.name, *form.texts))
            in_range = form.dtype != _TEXT or ((line >= 0) & (line <= len(form.texts))).all()
            require_fit(is_text and form.dtype in _DTYPES and in_range, "kept columns")
        return cls(own, cells.copy())

    def take(self, positions: NDArray[np.int64]) -> Self:
        """Return some of the rows."""
        return replace(self, cells=self.cells.take(positions, axis=1))

    def gathered(self, collective: Collective) -> Self:
        """Return the rows of all workers, each of which must call this."""
        if collective.size == 1:
            return self
        return replace(self, cells=np.concatenate(collective.gather(self.cells), axis=1))

    @cached_property
    def values(self) -> dict[str, NDArray[Any]]:
        """Each column as a read-only array."""
        values = {}
        for (name, dtype, texts), line in zip(self.forms, self.cells, strict=True):
            is_text = dtype == _TEXT
            values[name] = np.array([*texts, None], object)[line] if is_text else line.view(dtype)
            values[name].flags.writeable = False
        return values


def plain_values(name: str, column: pa.Array) -> pa.Array:
    """Return a column as text, ticks, int64 or float64."""
    dtype, kind = value_type(column.type), family(column.type)
    if kind == "text":
        indices, texts = text_dictionary(name, column)
        return texts.take(indices)
    if kind in _TIMES:
        return time_ticks(column)
    is_whole = pa.types.is_integer(dtype) or dtype == pa.bool_() or getattr(dtype, "scale", 1) == 0
    try:
        return convert(column, pa.int64() if is_whole else pa.float64())
    except pa.ArrowInvalid as error:
        raise DataError(
            f"The kept column {name!r} has whole numbers beyond 64 bits with a sign. Store it as "
            "text, or leave it out of keep."
        ) from error


def _stored(
    name: str, pieces: Sequence[pa.Array], collective: Collective
) -> tuple[KeptForm, NDArray[np.int64]]:
    column = pa.concat_arrays([convert(piece, pieces[0].type) for piece in pieces])
    if column.type == TEXT:
        own = column.unique().drop_null()
        texts = pa.concat_arrays(collective.gather(own)).unique().sort()
        positions = _filled(pc.index_in(column, texts).cast(pa.int64()), len(texts))
        return KeptForm(name, _TEXT, tuple(texts.to_pylist())), positions
    if kind := _TIMES.get(family(column.type)):
        whole = pa.int32() if column.type.bit_width == 32 else pa.int64()
        ticks = _filled(column.view(whole).cast(pa.int64()), np.iinfo(np.int64).min)
        return KeptForm(name, f"{kind}[{column.type.unit}]"), ticks
    if column.type == pa.int64() and not sum(collective.gather(column.null_count)):
        return KeptForm(name, "int64"), _filled(column, 0)
    return KeptForm(name, "float64"), _filled(convert(column, pa.float64()), np.nan).view(np.int64)


def _filled(column: pa.Array, missing: float) -> NDArray[Any]:
    """Return 64-bit numbers with `missing` for their nulls."""
    present = numpy_flags(column.is_valid())
    values = np.full(len(column), missing, np.int64 if column.type == pa.int64() else np.float64)
    values[present] = numpy_numbers(column.drop_null())
    return values
