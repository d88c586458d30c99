"""Giving values the same numbers on every worker, and drawing at random by those."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from treemill.collective import Collective
from treemill.limits import MOST_OUTPUTS

Numbers = NDArray[np.int64]

_FIRST_LOOK = 4 * MOST_OUTPUTS
_FEWEST_ROWS_A_CLASS = 4


@dataclass(frozen=True)
class Numbered:
    """This worker's rows, each with its value's position among those of all workers."""

    numbers: Numbers
    values: Any
    """Ascending, in a NumPy array or for text an Arrow one."""

    @classmethod
    def of(cls, column: NDArray[Any] | pa.ChunkedArray, collective: Collective) -> Self:
        """Number a column that has no missing values."""
        if isinstance(column, np.ndarray):
            values = np.unique(np.concatenate(collective.gather(np.unique(column))))
            return cls(np.searchsorted(values, column), values)
        distinct = pa.chunked_array(collective.gather(column.unique())).unique().sort()
        return cls(np.asarray(pc.index_in(column, distinct).to_numpy(), np.int64), distinct)

    def sizes(self, collective: Collective) -> Numbers:
        """Count each value's rows."""
        sizes = np.bincount(self.numbers, minlength=len(self.values))
        collective.sum(sizes)
        return sizes

    def highest(self, of_rows: Numbers, collective: Collective) -> Numbers:
        """Return the greatest of `of_rows` among each value's rows."""
        found = np.full(len(self.values), np.iinfo(np.int64).min)
        np.maximum.at(found, self.numbers, of_rows)
        collective.max(found)
        return found

    def lowest(self, of_rows: Numbers, collective: Collective) -> Numbers:
        """Return the least of `of_rows` among each value's rows."""
        return ~self.highest(~of_rows, collective)


def classes_of(labels: NDArray[np.float32], collective: Collective) -> Numbered | None:
    """Number labels that may be classes, since they are whole numbers that recur."""
    for looked_at in (labels[:_FIRST_LOOK], labels):  # Sorting millions of values is slow.
        values = np.unique(looked_at)
        is_whole = np.isfinite(values).all() and not (values % 1).any()
        if not all(collective.gather(is_whole and len(values) <= MOST_OUTPUTS)):
            return None
    classes = Numbered.of(labels, collective)
    most = min(MOST_OUTPUTS, sum(collective.gather(len(labels))) // _FEWEST_ROWS_A_CLASS)
    return classes if len(classes.values) <= most else None


def random_bits(seed: int, *positions: ArrayLike) -> Numbers:
    """Return 62 bits for each combination of positions. The constants are SplitMix64's."""
    bits = np.array([seed], np.uint64)
    for position in positions:
        bits = bits + (np.asarray(position).astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> 31
    return (bits >> 2).astype(np.int64)
