"""Letting mutually exclusive features share a column, without loss.

A sample proposes the groups, and every row of every worker then has to bear them out.
"""

import numpy as np
from numpy.typing import NDArray

from treemill.collective import Collective
from treemill.device import CPU, device_of
from treemill.ingest.binning.packing import empty_matrix, read_bins
from treemill.ingest.binning.rows import BinMatrix

_PRECHECK_ROWS = 256
_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 14, 1 << 24
_PROPOSALS = 3

Indices = NDArray[np.int64]


def merge_exclusive(matrix: BinMatrix, collective: Collective) -> BinMatrix:
    """Return the same bins in fewer columns where that is possible, laid out alike on each worker.

    Features can share a column if no row has two of them away from their usual bins, as in a
    one-hot group. Each feature of `matrix` still owns its column.
    """
    bins = matrix.features[:, 1]
    # A merged column's 256 codes have room for two features only if neither has too many.
    candidates = np.flatnonzero(bins < 255)
    if len(candidates) < 2:
        return matrix
    sample = _sample(matrix, candidates, _spread(matrix, _PRECHECK_ROWS, collective), collective)
    leaders, defaults = CPU.native.propose_merges(sample, bins[candidates])
    if (leaders == np.arange(len(candidates))).all():
        return matrix

    candidates = candidates[defaults >= 0]
    count = max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(candidates)), _PRECHECK_ROWS)
    sample = _sample(matrix, candidates, _spread(matrix, count, collective), collective)
    device = device_of(matrix.data)
    leaders, defaults = np.arange(len(bins)), np.full(len(bins), -1)
    for _ in range(_PROPOSALS):
        proposed, defaults[candidates] = CPU.native.propose_merges(sample, bins[candidates])
        leaders[candidates] = candidates[proposed]
        conflicts = device.native.find_conflicts(
            matrix.native(), _codings(bins, leaders, defaults)[1]
        )
        refuted = (conflicts >= 0).astype(np.int64)
        collective.max(refuted)
        if not refuted.any():
            break
        # The next proposal sees the rows that refuted this one.
        rows = np.unique(conflicts[conflicts >= 0])[:count]
        sample = np.hstack([sample, _sample(matrix, candidates, rows, collective)])

    codes, features = _codings(bins, np.where(refuted, np.arange(len(bins)), leaders), defaults)
    if len(codes) == len(bins):
        return matrix
    merged = empty_matrix(device, matrix.rows, codes, features)
    device.native.write_merged(matrix.native(), merged.native())
    return merged


def _spread(matrix: BinMatrix, count: int, collective: Collective) -> Indices:
    """Return this worker's share of `count` rows. Golden-ratio steps avoid any period in them."""
    count = -(-count // collective.size)
    if count >= matrix.rows:
        return np.arange(matrix.rows)
    fractions = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B9)
    return (np.sort(fractions) * (matrix.rows / 2**32)).astype(np.int64)


def _sample(
    matrix: BinMatrix, features: Indices, rows: Indices, collective: Collective
) -> NDArray[np.uint16]:
    shares = collective.gather(read_bins(matrix, features, rows))
    return shares[0] if len(shares) == 1 else np.hstack(shares)


def _codings(bins: Indices, leaders: Indices, defaults: Indices) -> tuple[Indices, Indices]:
    """Return each column's number of codes and each feature's coding, given the groups."""
    _, column, members = np.unique(leaders, return_inverse=True, return_counts=True)
    # Code 0 says that every member is at its default. Their other bins follow in turn.
    order = np.argsort(column, kind="stable")
    ends = np.cumsum(bins[order] - 1)
    column_ends = ends[members.cumsum() - 1]
    codes = 1 + np.diff(column_ends, prepend=0)
    first_code = np.empty_like(bins)
    first_code[order] = 1 + ends - (bins[order] - 1) - np.repeat(column_ends - codes + 1, members)
    shared = members[column] > 1
    return codes, np.column_stack(
        [column, bins, first_code * shared, np.where(shared, defaults, -1)]
    )
