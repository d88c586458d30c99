"""Short ways to run the binning engine on arrays, and what it must equal."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.testing import assert_array_equal

import treemill as tm
from treemill.collective import Collective
from treemill.device import Device, device_of, to_host
from treemill.ingest.binning.packing import Packer, unpack
from treemill.ingest.binning.survey import Survey
from treemill.ingest.encoding.column_views import Lookup, Lookups, view_matrix


def view_on(device, array):
    return view_matrix(Device(device).xp.asarray(array))


def with_categories(columns, column, categories):
    lookup = Lookup.of_categories(categories, columns.storage(column))
    return columns.with_lookups(Lookups({column: lookup}))


def survey(columns, max_bin=255, device="cpu", edges=None):
    """The cuts, and the columns that merge in float32, reading the batches between `edges`."""
    taken = Survey(columns.width, max_bin, Device(device), columns.span)
    for start, stop in pairwise(edges or (0, columns.span)):
        taken.add(columns.slice(start, stop), start)
    return taken.finish(Collective())


def cuts_of(values, max_bin=255, device="cpu"):
    return survey(view_on(device, values), max_bin, device)[0][0]


def pack(columns, cuts, device, edges=None, categories=None):
    packer = Packer(cuts, categories or {}, columns.rows, Device(device))
    for start, stop in pairwise(edges or (0, columns.span)):
        packer.add(columns.slice(start, stop))
    return packer.finish()


def expected_bins(matrix, cuts):
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.asarray(matrix).astype(np.float32).reshape(len(matrix), -1)
    bins = [np.searchsorted(c, column) + 1 for c, column in zip(cuts, floats.T, strict=True)]
    return np.where(np.isnan(floats), 0, np.column_stack(bins))


def stored_codes(matrix, column):
    """A column's codes with its padding, decoded without the backend."""
    offset, bits, _ = matrix.columns[column]
    size = -(-matrix.rows // 1024) * 128 * bits
    unpacked = np.unpackbits(to_host(matrix.data)[offset : offset + size], bitorder="little")
    return unpacked.reshape(-1, bits) @ (1 << np.arange(bits))


def binned(source, device, stage=None, **read):
    return (stage or tm.Bin()).run(tm.Read(source, **read).run(), device=device)


def mixed_table(rows):
    """Numbers with nulls, one-hot columns, text and times, with a label `y` and a weight `w`."""
    rng = np.random.default_rng(0)
    level = rng.integers(0, 5, rows)
    return pa.table(
        {
            "real": pa.array(rng.normal(size=rows), mask=rng.random(rows) < 0.1),
            **{f"is {k}": level == k for k in range(5)},
            "text": np.sort(rng.choice(list("abcdefg"), rows)),
            "when": rng.integers(0, 10**6, rows).astype("M8[s]"),
            "y": rng.integers(0, 3, rows),
            "w": rng.random(rows),
        }
    )


def assert_same_bins(one, other):
    assert one.schema.identity() == other.schema.identity()
    assert [cuts.tolist() for cuts in one.cuts] == [cuts.tolist() for cuts in other.cuts]
    assert list(one.valid) == list(other.valid)
    sets = ([data.train, *data.valid.values()] for data in (one, other))
    for left, right in zip(*sets, strict=True):
        assert_array_equal(unpack(left.bins), unpack(right.bins))
        for name in vars(left).keys() - {"bins"}:
            assert_array_equal(to_host(getattr(left, name)), to_host(getattr(right, name)), name)


class _Threads(Collective):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self._board, self._barrier = rank, len(board), board, barrier

    def gather(self, value):
        self._board[self.rank] = value
        self._barrier()
        values = list(self._board)
        self._barrier()
        return values

    def sum(self, array):
        array[...] = device_of(array).put(np.sum(self.gather(to_host(array).copy()), axis=0))

    def max(self, array):
        array[...] = device_of(array).put(np.max(self.gather(to_host(array).copy()), axis=0))


def on_workers(size, work):
    """Run work(collective) on `size` threads, which take turns as the emulator needs."""
    board, barrier, turn = [None] * size, threading.Barrier(size, timeout=60), threading.Lock()

    def meet():
        turn.release()
        try:
            barrier.wait()
        finally:
            turn.acquire()

    def run(rank):
        with turn:
            return work(_Threads(rank, board, meet))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))
