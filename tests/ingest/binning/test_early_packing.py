"""Files of few-valued columns are decoded once, and give the bins of two passes."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import assert_same_bins, binned, on_workers
from tests.ingest.reading import write
from treemill.ingest.binning.packing import unpack
from treemill.ingest.sources.files.parquet import ParquetReader

FILES, EACH = 24, 301
ROWS = FILES * EACH


def few_values(news=()):
    """Column `a` has a value of its own in each of the rows in `news`."""
    rng = np.random.default_rng(0)
    a = rng.integers(0, 3, ROWS).astype(np.int16)
    a[list(news)] = -1 - np.arange(len(news))
    return pa.table(
        {
            "a": a,
            "b": pa.array(rng.integers(0, 9, ROWS) / 4, mask=rng.random(ROWS) < 0.1),
            "when": rng.integers(0, 2, ROWS).astype("M8[D]"),
            "y": rng.integers(0, 3, ROWS),
        }
    )


def in_files(folder, table):
    return write(folder, *(table.slice(first, EACH) for first in range(0, ROWS, EACH)))


@pytest.fixture
def decoded(monkeypatch):
    """Counts how often each file's column `a` is decoded."""
    counts, read = Counter(), ParquetReader.read

    def counting(self, file, parts, columns, *more):
        counts[int(file.path.split(".")[-2])] += "a" in columns.names
        return read(self, file, parts, columns, *more)

    monkeypatch.setattr(ParquetReader, "read", counting)
    return counts


@pytest.mark.parametrize("valid", [None, 0.3, {"one": 0.1, "two": 0.2}])
def test_files_whose_first_rows_hold_every_value_are_decoded_once(tmp_path, decoded, valid, device):
    table = few_values()
    data = binned(in_files(tmp_path, table), device, label="y", valid=valid)
    assert decoded == dict.fromkeys(range(FILES), 1)
    assert_same_bins(data, binned(table, "cpu", label="y", valid=valid))


def test_only_the_files_before_the_last_new_value_are_decoded_again(tmp_path, decoded):
    read = tm.Read(in_files(tmp_path, few_values([EACH, 3 * EACH + 7])), label="y")
    tm.Bin().run(read.run(threads=1), device="cpu", threads=1)
    assert [decoded[file] for file in range(3)] == [2, 2, 2]
    # The reader is a file ahead of the packer.
    assert [decoded[file] for file in range(4, FILES)] == [1] * (FILES - 4)


@pytest.mark.parametrize(
    "news",
    [[EACH], [5 * EACH + 3, 9 * EACH], [ROWS - 1], range(0, ROWS, EACH), range(3000, 3040)],
    ids=["early", "twice", "in the last row", "in every file", "more than the bins"],
)
@pytest.mark.parametrize("valid", [None, 0.3])
def test_late_values_get_the_bins_of_two_passes(tmp_path, news, valid, device):
    table, stage = few_values(news), tm.Bin(max_bin=31)
    data = binned(in_files(tmp_path, table), device, stage, label="y", valid=valid)
    assert_same_bins(data, binned(table, "cpu", stage, label="y", valid=valid))


def test_the_second_pass_may_end_inside_one_of_its_batches(tmp_path, monkeypatch, device):
    """It reads no labels, so its batches are longer than the first pass's."""
    table = few_values([2000])
    expected = binned(table, "cpu", label="y", valid=0.3)
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 3000)
    assert_same_bins(binned(write(tmp_path, table), device, label="y", valid=0.3), expected)


def test_a_validation_source_and_a_derived_column_are_packed_too(tmp_path, device):
    table, derive = few_values([4 * EACH]), tm.Transform(columns={"twice": "2 * a"})
    results = [
        tm.Bin().run(derive.run(tm.Read(source, label="y", valid=source).run()), device=device)
        for source in (in_files(tmp_path, table), table)
    ]
    assert_same_bins(*results)


@pytest.mark.parametrize("news", [[], [EACH], [ROWS - EACH]])
@pytest.mark.parametrize("query", [None, "sorted", "scattered"])
def test_a_value_that_one_worker_sees_shapes_the_bins_of_all(tmp_path, news, query, device):
    table, settings = few_values(news), {"label": "y", "valid": 0.2}
    if query:
        ids = np.arange(ROWS) // 50 if query == "sorted" else np.arange(ROWS) % 50
        table, settings = table.append_column("q", pa.array(ids)), settings | {"query": "q"}
    whole, read = binned(table, "cpu", **settings), tm.Read(in_files(tmp_path, table), **settings)

    def work(collective):
        context = tm.Context(requested_device=device, collective=collective)
        share = tm.Bin().run_in(context, read.run_in(context, None))
        return [unpack(rows.bins) for rows in (share.train, share.valid["valid"])]

    train, valid = zip(*on_workers(3, work), strict=True)
    assert_array_equal(np.vstack(train), unpack(whole.train.bins))
    assert_array_equal(np.vstack(valid), unpack(whole.valid["valid"].bins))
