"""Choosing among binned rows and labels, and keeping all categories."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from treemill.device import to_host
from treemill.ingest.binning.packing import unpack

ROWS = np.arange(400)
TABLE = pa.table(
    {
        "x": ROWS * 7 % 11,
        "item": pa.array([f"item {n * n % 101}" for n in ROWS], mask=ROWS % 50 == 0),
        "code": ROWS % 37 * 1000,
        "a": ROWS * 1.0,
        "b": pa.array(-1.0 * ROWS, mask=ROWS % 4 == 0),
        "group": ROWS % 9,
    }
)
FEATURES = {"features": ["x", "item", "code"], "categorical": ["code"]}


def binned(*splits, source=TABLE, device="cpu", **read):
    read = tm.Read(source, **{"label": "a", **FEATURES, **read})
    return tm.Pipeline(read, *splits, tm.Bin(max_categories=5, all_categories=True)).run(
        device=device
    )


@pytest.mark.parametrize("rows", [[5, 399, 5, 0], ROWS % 3 == 0])
def test_take_gives_those_rows_in_the_same_bins(device, rows):
    bins = binned(device=device, weight="group")
    taken = bins.take(rows, valid=[7, 8])
    np.testing.assert_array_equal(unpack(taken.train.bins), unpack(bins.train.bins)[rows])
    for name, array in bins.train.arrays().items():
        np.testing.assert_array_equal(
            to_host(getattr(taken.train, name)), to_host(array)[..., rows]
        )
    assert to_host(taken.valid["valid"].labels).tolist() == [[7, 8]]


def test_take_counts_rows_in_the_sources_order_and_keeps_queries_together():
    taken = binned(query="group").take([0, 1, 9, 10, 18])
    assert taken.train.labels.tolist() == [[0, 9, 18, 1, 10]]
    assert taken.train.query_starts.tolist() == [0, 3, 5]


def test_take_counts_over_all_workers():
    def take(collective):
        context = tm.Context(collective=collective, requested_device="cpu")
        bins = tm.Bin().run_in(
            context, tm.Read(TABLE, label="a", features="x").run_in(context, None)
        )
        with pytest.raises(tm.ConfigError, match=r"collective=context.collective"):
            bins.take([1])
        rows = bins.take([1, 2, 300], collective=collective).train
        return rows.labels.tolist(), rows.first_row, rows.total_rows

    assert on_workers(2, take) == [([[1, 2]], 0, 3), ([[300]], 2, 3)]


@pytest.mark.parametrize("rows", [[], [400], [-1], [0.5], [[1]], [True, False]])
def test_take_refuses_what_names_no_rows(rows):
    with pytest.raises(tm.TreemillError, match="take was given"):
        binned().take(rows)


def test_a_choice_of_labels_leaves_out_only_the_rows_that_lack_a_lone_one():
    bins = binned(tm.Split(folds=2), label=["a", "b"])
    assert bins.with_labels(["b", "a"]).train.labels[:, 1].tolist() == [-1, 1]
    with pytest.warns(tm.TreemillWarning, match="100 of 400 training rows, which lack 'b'"):
        chosen = bins.with_labels("b")
    assert chosen.schema.labels == ("b",) and chosen.train.labels[0, :3].tolist() == [-1, -2, -3]
    np.testing.assert_array_equal(chosen.train.folds, bins.train.folds[:, ROWS % 4 > 0])
    with pytest.raises(tm.ConfigError, match="no label 'c'"):
        bins.with_labels("c")


@pytest.mark.parametrize("from_file", [False, True])
def test_all_categories_keeps_every_code_and_changes_no_bin(device, from_file, tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet")
    source = tmp_path / "rows.parquet" if from_file else TABLE
    bins = binned(tm.Split(folds=2), source=source, device=device, valid={"again": TABLE})
    with pytest.warns(tm.TreemillWarning, match="all_categories=True"):
        plain = tm.Pipeline(tm.Read(TABLE, label="a", **FEATURES), tm.Bin(max_categories=5)).run()
    bins.save(tmp_path / "bins")
    loaded = tm.BinnedDataset.load(tmp_path / "bins", "cpu")
    np.testing.assert_array_equal(loaded.train.folds, bins.train.folds)
    assert (loaded.folds, loaded.schema) == (2, bins.schema)
    for rows in loaded.sets.values():
        np.testing.assert_array_equal(unpack(rows.bins), unpack(plain.train.bins))
        for codes, feature in zip(rows.codes, loaded.schema.features[1:], strict=True):
            values = [None if code != code else feature.categories[int(code)] for code in codes]
            assert values == TABLE[feature.name].to_pylist()
