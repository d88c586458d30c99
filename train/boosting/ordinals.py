"""Ordered categories under a monotone constraint, which are split as numbers are.

Codes follow the categories' frequency. Such a feature gets codes that follow its order instead,
and a cut between each two, which marks it as split by thresholds in the model too.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from treemill.device import copy_into, to_host
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.placement import moved_bins
from treemill.ingest.binning.rows import BinMatrix, BinnedRows


def with_ordinals(data: BinnedDataset, positions: Sequence[int]) -> BinnedDataset:
    """Return a copy of `data` with those features recoded; itself if they already are."""
    if not positions:
        return data
    features, cuts = list(data.schema.features), list(data.cuts)
    new_bins = {}
    for position in positions:
        feature = features[position]
        if len(feature.order) > 1 and not len(cuts[position]):
            count = len(feature.order)
            new_bins[position] = np.append(0, np.argsort(feature.order) + 1)
            categories = tuple(feature.categories[code] for code in feature.order)
            features[position] = replace(feature, categories=categories, order=(*range(count),))
            cuts[position] = np.arange(count - 1, dtype=np.float32) + 0.5
    if not new_bins:
        return data

    def recoded(rows: BinnedRows) -> BinnedRows:
        own = rows.bins
        bins = replace(
            own,
            data=moved_bins(own.data, data.device, data.train.bins.rows),
            features=own.features.copy(),
        )
        for position, table in new_bins.items():
            _recode(bins, position, table)
        return replace(rows, bins=bins)

    return BinnedDataset(
        schema=replace(data.schema, features=tuple(features)),
        cuts=tuple(cuts),
        train=recoded(data.train),
        valid={name: recoded(rows) for name, rows in data.valid.items()},
    )


def _recode(bins: BinMatrix, position: int, new_bins: np.ndarray) -> None:
    """Give each of a feature's rows the bin `new_bins[bin]`, in place."""
    column, count, first_code, default = bins.features[position].tolist()
    offset, bits, _ = bins.columns[column].tolist()
    new_codes = np.arange(1 << bits)
    if default < 0:
        new_codes[:count] = new_bins
    else:
        # In a merged column, every bin but the default has a code.
        bins.features[position, 3] = new_default = new_bins[default]
        others = np.delete(new_bins, default)
        new_codes[first_code : first_code + count - 1] = (
            first_code + others - (others > new_default)
        )
    unit = np.dtype(np.uint16 if bits == 16 else np.uint8)
    every = np.arange(1 << 8 * unit.itemsize)
    shifts = range(0, 8 * unit.itemsize, bits)
    new_units = np.sum([new_codes[every >> at & len(new_codes) - 1] << at for at in shifts], axis=0)
    stored = bins.data[offset : offset + -(-bins.rows * bits // 16) * 2]
    copy_into(stored, new_units.astype(unit)[to_host(stored).view(unit)].view(np.uint8))
