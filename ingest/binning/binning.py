"""The rule that turns values into bins, which bins and models both carry."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.archive import Arrays
from treemill.ingest.binning.cuts import Cuts, JoinedCuts
from treemill.ingest.numbered_features import NumberedFeatures
from treemill.ingest.schema import Schema


@dataclass(frozen=True, eq=False)
class Binning:
    """The features with their categories, and the cuts of those that have none."""

    schema: Schema
    cuts: Cuts

    @property
    def bin_counts(self) -> NDArray[np.int64]:
        """Each feature's number of bins, the one for missing values included."""
        counts = self.joined_cuts().counts + 2
        for position, categories in self.schema.category_counts.items():
            counts[position] = categories + 1
        return counts

    def joined_cuts(self) -> JoinedCuts:
        """Return all cuts end to end."""
        return JoinedCuts.of(self.cuts)

    def bins_like(self, other: "Binning") -> bool:
        """Say whether both put every value in the same bin, whatever they call their columns."""
        ours, theirs = self.joined_cuts(), other.joined_cuts()
        return (
            self.schema.identity() == other.schema.identity()
            and np.array_equal(self.bin_counts, other.bin_counts)
            and np.array_equal(ours.counts, theirs.counts)
            and np.array_equal(ours.values, theirs.values)
        )

    def cut_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the cuts as the arrays that `from_stored` reads."""
        joined = self.joined_cuts()
        return {"cuts": joined.values, "cut_counts": joined.counts}

    @classmethod
    def from_stored(cls, document: Any, arrays: Arrays) -> Self:
        """Read the binning of a stored model or of saved bins; a `ValueError` if it is unsound."""
        schema, counts = Schema.from_json(document["schema"]), arrays["cut_counts"]
        joined = arrays["cuts"].copy()
        require_fit(counts.dtype.kind in "iu" and counts.shape == (len(schema.features),), "cuts")
        require_fit(len(counts) and ((counts >= 0) & (counts <= joined.size)).all(), "cut counts")
        require_fit(joined.dtype == np.float32 and joined.shape == (counts.sum(),), "cuts")
        cuts = JoinedCuts(joined, counts)
        require_fit(cuts.ascend(), "cuts")
        return cls(schema, cuts if isinstance(schema.features, NumberedFeatures) else tuple(cuts))


def require_fit(holds: object, what: str) -> None:
    """Refuse the arrays called `what` in a stored file, unless the condition holds."""
    if not holds:
        raise ValueError(f"the {what} do not fit the rest")
