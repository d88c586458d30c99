"""The second pass over the rows, which packs their bins by column."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from treemill import _cpu
from treemill.device import CPU, Array, Device, copy_into, device_of, free_bytes, to_host
from treemill.errors import DataError, DeviceError
from treemill.gpu_memory import piece_bytes
from treemill.ingest.binning.placement import moved_bins, zero_bins
from treemill.ingest.binning.rows import BinMatrix
from treemill.ingest.encoding.column_views import ColumnViews
from treemill.ingest.encoding.upload import on_device

_PADDING = 256
"""Columns start at multiples of this, so lists are padded to one."""
_RUN_BYTES, _BYTES_A_FEATURE = 256 << 20, 40


def bits_for(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the narrowest of 2, 4, 8 and 16 bits that holds each number of codes."""
    return 2 << np.searchsorted([4, 16, 256], codes)


def column_bytes(rows: int, bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the size of each column, with its padding."""
    return -(-rows // _cpu.ROW_PADDING) * (_cpu.ROW_PADDING // 8) * bits


def empty_matrix(
    device: Device,
    rows: int,
    codes: NDArray[np.int64],
    features: NDArray[np.int64],
    beside: int = 0,
) -> BinMatrix:
    """Return zeros, in columns with the given numbers of codes, that leave `beside` rows room."""
    bits = bits_for(codes)
    sizes = column_bytes(rows, bits)
    columns = np.column_stack([sizes.cumsum() - sizes, bits, codes])
    return BinMatrix(rows, zero_bins(device, int(sizes.sum()), rows + beside), columns, features)


class Packer:
    """Bins `rows` rows on `device`. `categories` maps a feature's position to how many it has."""

    def __init__(
        self,
        cuts: Sequence[NDArray[np.float32]],
        categories: Mapping[int, int],
        rows: int,
        device: Device,
        beside: int = 0,
    ) -> None:
        cuts = list(cuts)
        bins = np.fromiter(map(len, cuts), np.int64, len(cuts)) + 2
        for feature, count in categories.items():
            # Cuts between the codes give each category its bin, so one kernel serves both kinds.
            cuts[feature], bins[feature] = np.arange(count - 1, dtype=np.float32) + 0.5, count + 1
        features = np.column_stack(np.broadcast_arrays(np.arange(len(bins)), bins, 0, -1))
        self._matrix = empty_matrix(device, rows, bins, features, beside)
        self._native = device.native.Packer(self._matrix.native(), np.concatenate([[], *cuts]))
        self._device, self._packed = device, 0

    def add(self, columns: ColumnViews) -> None:
        """Pack the kept rows after those so far."""
        for piece in on_device(columns, self._device):
            with piece.described() as batch:
                self._native.add(batch, self._packed)
            self._packed += piece.rows

    def finish(self) -> BinMatrix:
        """Return the bins, and give back the scratch memory."""
        if self._packed != self._matrix.rows:
            raise DataError("The source changed while it was being read. Read it again.")
        device_of(self._matrix.data).native.synchronize()
        del self._native
        return self._matrix


def read_bins(
    matrix: BinMatrix, features: NDArray[np.int64], rows: NDArray[np.int64]
) -> NDArray[np.uint16]:
    """Return some bins on the host, shaped (features, rows)."""
    backend, native = device_of(matrix.data).native, matrix.native()
    bins = np.empty((len(features), len(rows)), np.uint16)
    for run in feature_runs(np.full(len(features), 2 * len(rows))):
        bins[run] = np.reshape(backend.read_bins(native, features[run], rows), bins[run].shape)
    return bins


def feature_runs(sizes: NDArray[np.int64]) -> list[slice]:
    """Divide features whose results take so many bytes into runs that a GPU has room for."""
    runs = (sizes + _BYTES_A_FEATURE).cumsum() // piece_bytes(_RUN_BYTES)
    ends = [*(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(sizes)]
    return [slice(*own) for own in pairwise([0, *ends])]


def unpack(matrix: BinMatrix) -> NDArray[np.uint16]:
    """Return every bin on the host, shaped (rows, features)."""
    return read_bins(matrix, np.arange(len(matrix.features)), np.arange(matrix.rows)).T


def take_rows(matrix: BinMatrix, order: Array) -> BinMatrix:
    """Return the rows at the positions in `order`."""
    device, packed = device_of(matrix.data), matrix.packed_part()
    order = device.put(order, np.int64)
    others = max(matrix.rows - len(order), 0)
    taken = empty_matrix(device, len(order), packed.columns[:, 2], packed.features, others)
    device.native.take_rows(packed.native(), order, taken.native())
    if matrix.lists is None:
        return taken
    lists = CPU.native.take_listed_rows(_on_host(matrix).native(), to_host(order))
    return with_lists(taken, matrix.features, *lists)


def with_lists(
    packed: BinMatrix,
    features: NDArray[np.int64],
    starts: NDArray[np.int64],
    entries: NDArray[np.uint64],
) -> BinMatrix:
    """Return a matrix of `features`, of which those that `packed` lacks have lists."""
    size, padded = len(packed.data), -(-entries.nbytes // _PADDING) * _PADDING
    data = zero_bins(device_of(packed.data), size + padded, packed.rows)
    copy_into(data[:size], packed.data)
    copy_into(data[size : size + entries.nbytes], entries.view(np.uint8))
    return BinMatrix(packed.rows, data, packed.columns, features, starts + size // 8)


def without_lists(matrix: BinMatrix) -> BinMatrix:
    """Return the same bins with a column for each list, as a cluster of GPUs needs them."""
    if matrix.lists is None:
        return matrix
    features, listed = matrix.features.copy(), matrix.is_listed
    features[listed, 0], features[listed, 3] = len(matrix.columns) + np.arange(listed.sum()), -1
    codes = np.append(matrix.columns[:, 2], features[listed, 1])
    if (size := column_bytes(matrix.rows, bits_for(codes)).sum()) > free_bytes(CPU) // 2:
        raise DeviceError(
            f"These sparse bins take {len(matrix.data) / 2**20:,.0f} MiB, but a cluster of GPUs "
            f"needs every row of every column, {size / 2**20:,.0f} MiB on this worker, which has "
            "too little memory. Train in one process, or with device='cpu'."
        )
    own, whole = _on_host(matrix), empty_matrix(CPU, matrix.rows, codes, features)
    whole.data[: 8 * matrix.lists[0]] = own.data[: 8 * matrix.lists[0]]
    CPU.native.pack_lists(own.native(), whole.native())
    return replace(whole, data=moved_bins(whole.data, device_of(matrix.data), matrix.rows))


def _on_host(matrix: BinMatrix) -> BinMatrix:
    return replace(matrix, data=to_host(matrix.data))


def take_values(values: Array, order: Array) -> Array:
    """Do as `take_rows` does for float32 values whose last axis is the rows."""
    device, lines = device_of(values), values.shape[:-1]
    taken = device.xp.empty((*lines, len(order)), np.float32)
    device.native.take_values(values, math.prod(lines), device.put(order, np.int64), taken)
    return taken
