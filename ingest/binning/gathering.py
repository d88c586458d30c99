"""Bringing all workers' bins together, as one process would have made them."""

from dataclasses import replace
from typing import Any

import numpy as np

from treemill.collective import Collective
from treemill.device import CPU, device_of, to_host
from treemill.ingest.binning.binned import BinnedDataset
from treemill.ingest.binning.exclusive_features import merge_exclusive
from treemill.ingest.binning.packing import Packer, unpack, with_lists
from treemill.ingest.binning.rows import BinMatrix, BinnedRows
from treemill.ingest.encoding.column_views import view_matrix


def gathered(data: BinnedDataset, collective: Collective) -> BinnedDataset:
    """Return the rows of all workers, each of which must call this."""
    valid = {name: _gathered(rows, collective) for name, rows in data.valid.items()}
    return replace(data, train=_gathered(data.train, collective), valid=valid)


def _gathered_bins(matrix: BinMatrix, first_row: int, collective: Collective) -> BinMatrix:
    own = matrix.packed_part()
    bins, counts = np.concatenate(collective.gather(unpack(own))), own.features[:, 1]
    # Each bin is packed as if it were a category's.
    packer = Packer(
        [np.zeros(0, np.float32)] * len(counts), dict(enumerate(counts - 1)), len(bins), CPU
    )
    packer.add(view_matrix(np.where(bins, bins.astype(np.float32) - 1, np.float32("nan"))))
    packed = merge_exclusive(packer.finish(), Collective())
    if matrix.lists is None:
        return packed
    features = matrix.features.copy()
    features[~matrix.is_listed] = packed.features
    moved = to_host(matrix.data[8 * matrix.lists[0] : 8 * matrix.lists[-1]]).view(np.uint64)
    moved = moved + (first_row << 16)
    lengths, entries = zip(*collective.gather((np.diff(matrix.lists), moved)), strict=True)
    owners = np.concatenate([np.repeat(np.arange(len(each)), each) for each in lengths])
    starts = np.append(0, np.sum(lengths, axis=0).cumsum())
    order = np.argsort(owners, kind="stable")
    return with_lists(packed, features, starts, np.concatenate(entries)[order])


def _gathered(rows: BinnedRows, collective: Collective) -> BinnedRows:
    bins = _gathered_bins(rows.bins, rows.first_row, collective)
    arrays: dict[str, Any] = {
        name: np.concatenate(collective.gather(to_host(array)), axis=-1)
        for name, array in (rows.arrays() | rows.host_arrays()).items()
    }
    arrays["kept"] = rows.kept and rows.kept.gathered(collective)
    if rows.query_starts is not None:
        ends = collective.gather(rows.query_starts[1:] + rows.first_row)
        arrays["query_starts"] = np.concatenate([[0], *ends])
    whole = BinnedRows(bins=bins, total_rows=bins.rows, **arrays)
    return whole.on(device_of(rows.bins.data))
