"""Samples of binned rows, which are the same however many workers share the rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from treemill.device import CPU, copy_into, device_of, to_host
from treemill.ingest.binning.binning import Binning
from treemill.ingest.binning.packing import Packer, feature_runs, read_bins, take_values
from treemill.ingest.binning.rows import BinMatrix, BinnedRows
from treemill.ingest.encoding.column_views import view_matrix
from treemill.ingest.encoding.presence import spread_rows


def sampled_rows(rows: BinnedRows, wanted: int) -> NDArray[np.int64]:
    """Return this worker's positions among up to `wanted` rows, spread evenly over the set."""
    sample = spread_rows(rows.total_rows, wanted) - rows.first_row
    return sample[(sample >= 0) & (sample < rows.bins.rows)]


def count_bins(matrix: BinMatrix, positions: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count the rows at `positions` in each bin. The features' bins lie end to end."""
    device, sizes = device_of(matrix.data), matrix.features[:, 1]
    counts, placed, done = np.zeros(int(sizes.sum()), np.int64), device.send(positions), 0
    for run in feature_runs(8 * sizes):
        own = counts[done : (done := done + int(sizes[run].sum()))]
        found = own if device == CPU else device.xp.zeros(len(own), np.int64)
        device.native.count_bins(
            replace(matrix, features=matrix.features[run]).native(), placed, found
        )
        if found is not own:
            copy_into(own, found)
    return counts


def encoded_rows(
    binning: Binning, rows: BinnedRows, positions: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Return the features of some rows, each number as the highest that its bin holds."""
    features, cuts = binning.schema.features, binning.joined_cuts()
    bins = read_bins(rows.bins, np.arange(len(features)), positions).T.copy()
    values = np.append(cuts.values, np.float32(0)).take(cuts.starts[:-1] - 1 + bins, mode="clip")
    values[bins > cuts.counts], values[bins == 0] = np.inf, np.nan
    coded = list(binning.schema.category_counts)
    values[:, coded] = np.where(bins[:, coded], bins[:, coded] - 1.0, np.nan)
    if rows.codes is not None:
        order = device_of(rows.codes).send(positions)
        values[:, binning.schema.partly_binned] = to_host(take_values(rows.codes, order)).T
    return values


def binned_rows(binning: Binning, encoded: NDArray[np.float32]) -> BinMatrix:
    """Return the bins of encoded features, on the host."""
    features, values = binning.schema.features, encoded.copy()
    for position in binning.schema.partly_binned:
        values[values[:, position] >= len(features[position].binned_categories), position] = np.nan
    packer = Packer(binning.cuts, binning.schema.category_counts, len(values), CPU)
    packer.add(view_matrix(values))
    return packer.finish()
