"""Scoring a sparse matrix by only those of its columns that the trees split."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.ingest.numbered_features import singled_out
from treemill.ingest.sources.foreign_columns import library_of
from treemill.train.model.contents import ModelContents
from treemill.train.model.findings import Profile


@dataclass(frozen=True)
class NarrowModel:
    """A model without the features that cannot change a prediction or raise an error."""

    model: ModelContents
    """It takes a matrix of `columns`."""
    features: NDArray[np.int64]
    """Where the whole model has its features."""
    columns: NDArray[np.int64]
    """Where a matrix of `width` columns has them."""
    width: int

    @classmethod
    def of(cls, whole: ModelContents) -> Self | None:
        """Return None if the model has columns that are computed from others."""
        schema, forest = whole.schema, whole.forest
        if schema.derived or schema.nested or whole.statistics:
            return None
        split = np.unique(forest.feature[~forest.is_leaf])
        checked = [place for place, own in singled_out(schema.features) if own.kind != "number"]
        kept = np.array(sorted({*split.tolist(), *checked}) or [0], np.int64)
        features = tuple(schema.features[position] for position in kept.tolist())
        model = replace(
            whole,
            schema=replace(schema, features=features, matrix_columns=None),
            cuts=tuple(whole.cuts[position] for position in kept.tolist()),
            forest=replace(
                forest,
                feature=np.where(forest.is_leaf, -1, kept.searchsorted(forest.feature)).astype(
                    np.int32
                ),
            ),
            profile=_profile_of(whole, kept),
        )
        if schema.matrix_columns is None:
            return cls(model, kept, kept, len(schema.features))
        columns = np.array([int(own.name.removeprefix("f")) for own in features])
        return cls(model, kept, columns, schema.matrix_columns)


def _profile_of(whole: ModelContents, kept: NDArray[np.int64]) -> Profile | None:
    if not whole.profile:
        return None
    bins = whole.binning.bin_counts
    is_kept = np.repeat(np.bincount(kept, minlength=len(bins)) > 0, bins)
    return replace(whole.profile, counts=whole.profile.counts[is_kept], sample=None)


def is_sparse(data: object) -> bool:
    """Say whether `data` is a sparse matrix of SciPy's or of CuPy's."""
    return (
        library_of(data) in ("scipy", "cupyx")
        and hasattr(data, "tocsr")
        and getattr(data, "ndim", 0) == 2
    )


def sparse_values(
    values: NDArray[np.float32], features: NDArray[np.int64], count: int, axes: int
) -> Any:
    """Return the SHAP values of some of `count` features as a SciPy array for all of them.

    The last `axes` axes of `values` are those `features` and then the bias.
    """
    from scipy import sparse

    places, lead = np.append(features, count), values.shape[:-axes]
    shape = (*lead, *[count + 1] * axes)
    if len(shape) == 2:
        own = sparse.csr_array(values)
        return sparse.csr_array(
            (own.data, places.astype(own.indices.dtype)[own.indices], own.indptr), shape
        )
    where = np.nonzero(values)
    return sparse.coo_array(
        (values[where], (*where[:-axes], *map(places.take, where[-axes:]))), shape
    )
