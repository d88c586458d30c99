"""The rule that turns values into bins, which bins and models both carry."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.archive import Arrays
from treemill.ingest.schema import Schema

Cuts = tuple[NDArray[np.float32], ...]
"""Ascending cuts for each feature, none for a category. `x <= cuts[i]` means a bin <= i + 1."""


@dataclass(frozen=True, eq=False)
class Binning:
    """The features with their categories, and the cuts of those that have none."""

    schema: Schema
    cuts: Cuts

    @property
    def bin_counts(self) -> NDArray[np.int64]:
        """Each feature's number of bins, the one for missing values included."""
        counts = [
            len(feature.binned_categories) + 1 if feature.kind == "category" else len(own) + 2
            for feature, own in zip(self.schema.features, self.cuts, strict=True)
        ]
        return np.array(counts, np.int64)

    def joined_cuts(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return all cuts end to end, and where each feature's start, followed by their number."""
        starts = np.cumsum([0, *map(len, self.cuts)], dtype=np.int64)
        return np.concatenate(self.cuts, dtype=np.float32), starts

    def bins_like(self, other: "Binning") -> bool:
        """Say whether both put every value in the same bin, whatever they call their columns."""
        return (
            self.schema.identity() == other.schema.identity()
            and np.array_equal(self.bin_counts, other.bin_counts)
            and all(map(np.array_equal, self.cuts, other.cuts))
        )

    def cut_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the cuts as the arrays that `from_stored` reads."""
        joined, starts = self.joined_cuts()
        return {"cuts": joined, "cut_counts": np.diff(starts)}

    @classmethod
    def from_stored(cls, document: Any, arrays: Arrays) -> Self:
        """Read the binning of a stored model or of saved bins; a `ValueError` if it is unsound."""
        schema, counts = Schema.from_json(document["schema"]), arrays["cut_counts"]
        joined = arrays["cuts"].copy()
        require_fit(0 < len(counts) == len(schema.features) and (counts >= 0).all(), "cut counts")
        require_fit(joined.dtype == np.float32 and joined.shape == (counts.sum(),), "cuts")
        cuts = tuple(joined[start:stop] for start, stop in pairwise([0, *counts.cumsum()]))
        require_fit(all((own[:-1] < own[1:]).all() for own in cuts), "cuts")
        return cls(schema, cuts)


def require_fit(holds: object, what: str) -> None:
    """Refuse the arrays called `what` in a stored file, unless the condition holds."""
    if not holds:
        raise ValueError(f"the {what} do not fit the rest")
