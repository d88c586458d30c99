"""Files are decoded once if their rows can wait on the device, and give the bins of two passes."""

from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import assert_same_bins, binned, on_workers
from tests.ingest.reading import write
from treemill.ingest.binning import categories, holding
from treemill.ingest.binning.packing import unpack
from treemill.ingest.sources.files.parquet import ParquetReader

pytestmark = pytest.mark.filterwarnings("ignore:.*categories, of which")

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
            "real": rng.normal(size=ROWS).astype(np.float32),
            "flag": pa.array(rng.random(ROWS) < 0.5, mask=rng.random(ROWS) < 0.1),
            "text": pa.array([f"w{n}" for n in rng.zipf(1.3, ROWS) % 900], mask=a == 1),
            "code": pa.array(rng.zipf(1.3, ROWS) % 700 + 2**60).dictionary_encode(),
            "y": rng.integers(0, 3, ROWS),
        }
    )


def in_files(folder, table):
    return write(folder, *(table.slice(first, EACH) for first in range(0, ROWS, EACH)))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 1 << 14)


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
def test_files_are_decoded_once(tmp_path, decoded, valid, device):
    table = few_values()
    data = binned(in_files(tmp_path, table), device, label="y", valid=valid)
    assert decoded == dict.fromkeys(range(FILES), 1)
    assert_same_bins(data, binned(table, "cpu", label="y", valid=valid))


@pytest.mark.parametrize("room", [0, ROWS * 20, ROWS * 28], ids=["none", "too little", "nearly"])
def test_files_too_large_to_hold_are_decoded_twice(tmp_path, decoded, monkeypatch, room, device):
    monkeypatch.setattr("treemill.ingest.binning.passes.room_for_rows", lambda *_: room)
    table = few_values()
    data = binned(in_files(tmp_path, table), device, label="y", valid=0.3)
    assert decoded == dict.fromkeys(range(FILES), 2)
    assert_same_bins(data, binned(table, "cpu", label="y", valid=0.3))


def test_memory_that_another_process_takes_meanwhile_costs_a_second_pass(
    tmp_path, decoded, monkeypatch, device
):
    slabs, zeros = [], holding.zeros

    def scarce(*arguments):
        if len(slabs) == 3:
            raise MemoryError
        slabs.append(zeros(*arguments))
        return slabs[-1]

    monkeypatch.setattr(holding, "zeros", scarce)
    monkeypatch.setattr(holding, "_LARGEST_SLAB", 1 << 14)
    table = few_values()
    data = binned(in_files(tmp_path, table), device, label="y")
    assert decoded == dict.fromkeys(range(FILES), 2)
    assert_same_bins(data, binned(table, "cpu", label="y"))


@pytest.mark.parametrize("indexed", [10, 10**6])
def test_every_type_of_category_is_held(tmp_path, monkeypatch, indexed, device):
    monkeypatch.setattr(categories, "_MOST_INDEXED", indexed)
    numbers = np.random.default_rng(1).zipf(1.2, ROWS) % 5000
    columns = {
        "bytes": [f"b{n}".encode() for n in numbers],
        "decimal": [Decimal(int(n)) / 8 for n in numbers],
        "double": numbers / 10,
        "half": np.where(numbers % 7, numbers, np.nan).astype(np.float16),
        "huge": numbers.astype(np.uint64) + 2**63,
        "truth": numbers % 2 == 0,
        "nothing": pa.nulls(ROWS, pa.string()),
    }
    table = pa.table(columns | {"y": numbers % 3})
    settings = {"label": "y", "categorical": list(columns), "valid": 0.3}
    data = binned(in_files(tmp_path, table), device, **settings)
    assert_same_bins(data, binned(table, "cpu", **settings))
    assert [len(f.categories) for f in data.schema.features] == [255] * 5 + [2, 0]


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
