"""The groups of rows for which an evaluation gives metrics of their own."""

import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.errors import DataError
from treemill.ingest.encoding.values import value_dictionary
from treemill.ingest.tables.arrow_types import convert, family
from treemill.ingest.tables.frames import Column, to_arrow
from treemill.ingest.tables.periods import PERIOD_TIME, is_period
from treemill.limits import MOST_GROUPS


@dataclass
class GroupCoder:
    """Numbers the values of the column `by` as any thread meets them."""

    name: str
    _codes: dict[Any, int] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def codes(self, column: Column, kept: NDArray[np.int64] | slice) -> NDArray[np.int32]:
        """Return the numbers of some rows' values."""
        whole = to_arrow(column)
        whole = convert(whole, PERIOD_TIME) if is_period(whole.type) else whole
        if family(whole.type) not in ("number", "text", "time", "duration", "null"):
            raise DataError(f"by is {self.name!r}, a {whole.type!s:.80}. Name a plainer column.")
        indices, values = value_dictionary(self.name, whole)
        indices = indices.cast(pa.int64()).fill_null(len(values)).to_numpy()[kept]
        used, places = np.unique(indices, return_inverse=True)
        self._check(len(used))
        found = [values[index].as_py() if index < len(values) else None for index in used.tolist()]
        with self._lock:
            known = self._codes
            codes = [known.setdefault(own if own == own else None, len(known)) for own in found]
            self._check(len(known))
        return np.array(codes, np.int32)[places]

    def groups(self, codes: NDArray[np.int32], collective: Collective) -> dict[Any, Any]:
        """Return the positions in `codes` of each value that any worker has met, nulls last."""
        values = set().union(*collective.gather(set(self._codes)))
        self._check(len(values))
        order = np.argsort(codes, kind="stable")
        edges = np.cumsum([0, *np.bincount(codes, minlength=len(self._codes) + 1)])
        ordered = [*sorted(values - {None}), *values & {None}]
        own = (self._codes.get(value, len(self._codes)) for value in ordered)
        return {
            v: order[edges[code] : edges[code + 1]] for v, code in zip(ordered, own, strict=True)
        }

    def _check(self, count: int) -> None:
        if count > MOST_GROUPS:
            raise DataError(
                f"by is {self.name!r}, which has over {MOST_GROUPS:,} values. Choose a coarser "
                "column, such as a month or a region."
            )
