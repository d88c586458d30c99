"""How far the features of new rows lie from those of the training rows."""

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU
from treemill.ingest.binning.samples import binned_rows, count_bins
from treemill.ingest.encoding.sample import RowSample
from treemill.ingest.schema import Feature
from treemill.train.model.contents import ModelContents
from treemill.train.model.findings import ColumnDrift, Drift

_GROUPS = {"category": 20}
"""Into how many groups of equally many training rows a feature's bins go. Other kinds have 10."""
_CAPPINGS = 6
_LEAST_SHARE = 1e-4
"""Stands for an empty group, whose logarithm would be infinite."""


def drift_of(model: ModelContents, sample: RowSample) -> Drift:
    """Compare a sample with the training rows. A model without a profile gets no PSI."""
    rows, features = len(sample.values), model.schema.features
    if not rows:
        return Drift(sampled_rows=0, columns=())
    absent = np.count_nonzero(np.isnan(sample.values), axis=0)
    with CPU.active():
        counts = count_bins(binned_rows(model.binning, sample.values), np.arange(rows))
    new_counts = np.split(counts, model.binning.bin_counts.cumsum()[:-1])
    columns = (
        ColumnDrift(
            column=feature.name,
            psi=None if old is None else _rounded(stability_index(feature, np.stack([old, new]))),
            missing=_rounded((lacking - unseen) / rows),
            unseen=_rounded(unseen / rows),
            training_missing=training_missing(feature, old),
            training_unseen=_rounded(0 if feature.binned else feature.dropped),
        )
        for feature, old, new, lacking, unseen in zip(
            features, model.distributions, new_counts, absent, sample.unseen, strict=True
        )
    )
    ordered = sorted(columns, key=lambda own: (-(own.psi or 0), -own.unseen, -own.missing))
    return Drift(sampled_rows=rows, columns=tuple(ordered))


def training_missing(feature: Feature, counts: NDArray[np.int64] | None) -> float | None:
    """Return the share of training rows that had no value, given the feature's counts by bin."""
    if counts is not None and not feature.dropped:  # Dropped categories share the missing bin.
        return _rounded(counts[0] / max(counts.sum(), 1))
    if feature.present is None:
        return None
    return _rounded(max(1 - feature.present - feature.dropped, 0))


def stability_index(feature: Feature, counts: NDArray[np.int64]) -> float:
    """Return the PSI between two lines of counts by bin, of which training's is the first.

    Missing values are a group of their own. Categories go into groups by how frequent they were.
    """
    present = counts[:, 1:]
    if feature.kind == "category":
        present = present[:, np.argsort(-present[0], kind="stable")]
    before, wanted = present[0], _GROUPS.get(feature.kind, 10)
    filled = np.flatnonzero(before)
    # A bin with most of the rows takes one group, and leaves the others to the rest.
    for _ in range(_CAPPINGS if wanted * before.max(initial=0) > before.sum() else 0):
        before = np.minimum(before, -(-before.sum() // min(wanted, len(filled))))
    middles = (2 * before.cumsum() - before) * wanted // max(2 * before.sum(), 1)
    # A bin that training left empty goes with the next that it filled, or else with the last.
    nearest = filled.searchsorted(np.arange(len(before))).clip(0, len(filled) - 1)
    groups = np.append(wanted, middles[filled[nearest]] if len(filled) else middles)
    lines = (
        np.bincount(groups, np.append(a[0], b)) / max(a.sum(), 1)
        for a, b in zip(counts, present, strict=True)
    )
    old, new = (np.maximum(shares, _LEAST_SHARE) for shares in lines)
    return float(((new - old) * np.log(new / old)).sum())


def _rounded(value: float) -> float:
    return round(float(value), 5)
