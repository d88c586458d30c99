"""The Bin stage, run alone."""

import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.ingest.engine import assert_same_bins, binned, expected_bins, mixed_table, on_workers
from treemill.device import Device, device_of, to_host
from treemill.ingest.binning.packing import unpack
from treemill.ingest.dataset.holdouts import held_out


def test_numbers_and_categories_get_bins_that_can_be_checked_by_hand(device):
    table = pa.table(
        {
            "size": [30, None, 10, 20, 10],
            "fruit": ["pear", "apple", None, "pear", "pear"],
            "y": [1.5, 2, 3, 4, 5],
            "w": [1, 0, 2, 1, 1],
        }
    )
    data = binned(table, device, label="y", weight="w")
    codes = [1 + data.schema.features[1].categories.index(name) for name in ("pear", "apple")]
    assert [cuts.tolist() for cuts in data.cuts] == [[15, 25], []]
    assert unpack(data.train.bins)[:, 0].tolist() == [3, 0, 1, 2, 1]
    assert unpack(data.train.bins)[:, 1].tolist() == [*codes, 0, codes[0], codes[0]]
    assert to_host(data.train.labels).tolist() == [[1.5, 2, 3, 4, 5]]
    assert to_host(data.train.weights).tolist() == [1, 0, 2, 1, 1]
    assert data.device == device_of(data.train.labels) == Device(device)


@pytest.mark.parametrize("max_bin", [2, 15, 255, 256, 1000])
def test_max_bin_does_not_count_the_missing_bin(max_bin, device):
    x = np.append(np.arange(3000.0), np.nan)[:, None]
    data = binned(x, device, tm.Bin(max_bin), label=np.zeros(3001))
    assert np.unique(unpack(data.train.bins)).tolist() == list(range(max_bin + 1))


def test_rare_categories_count_as_missing(device):
    table = pa.table({"c": list("aaabbcd"), "y": [0] * 7})
    data = binned(table, device, tm.Bin(max_categories=2), label="y")
    assert unpack(data.train.bins)[:, 0].tolist() == [1, 1, 1, 2, 2, 0, 0]


def test_columns_that_say_nothing_are_binned(device):
    table = pa.table(
        {"null": [None] * 3, "text": pa.nulls(3, "string"), "one": [7] * 3, "y": [1, 2, 3]}
    )
    assert unpack(binned(table, device, label="y").train.bins).tolist() == [[0, 0, 1]] * 3


@pytest.mark.parametrize("source_device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_matrix_bins_alike_wherever_it_lies(source_device, device):
    rng, xp = np.random.default_rng(0), Device(source_device).xp
    x = np.column_stack([rng.normal(size=2000), rng.integers(0, 9, (2000, 2))]).astype("f4")
    y, settings = rng.random(2000), {"categorical": [2], "valid": 0.2}
    data = binned(xp.asarray(x), device, label=xp.asarray(y), **settings)
    assert data.device == Device(device)
    assert_same_bins(data, binned(x, "cpu", label=y, **settings))


def test_validation_rows_never_shape_the_bins(device):
    train = pa.table({"x": [1, 2, 3], "c": ["a", "b", "a"], "y": [0, 1, 0]})
    other = pa.table({"c": ["z", "a", "z"], "x": [-5, 2.4, 99], "y": [1, 1, 0]})
    data = binned(train, device, label="y", valid={"late": other, "again": train})
    assert data.cuts[0].tolist() == [1.5, 2.5]
    assert list(data.valid) == ["late", "again"]
    assert unpack(data.valid["late"].bins).tolist() == [[1, 0], [2, 1], [3, 0]]
    assert_array_equal(unpack(data.valid["again"].bins), unpack(data.train.bins))


def test_a_validation_fraction_parts_the_rows(device):
    x = np.arange(200.0)[:, None]
    data = binned(x, device, label=x[:, 0], valid=0.25)
    held = held_out(Device("cpu"), range(200), 0.25)
    assert len(data.cuts[0]) == (~held).sum() - 1
    for rows, chosen in ((data.train, ~held), (data.valid["valid"], held)):
        assert_array_equal(to_host(rows.labels)[0], x[chosen, 0])
        assert_array_equal(unpack(rows.bins), expected_bins(x[chosen], data.cuts))


def test_scattered_queries_keep_their_bins_and_labels_together(device):
    rng = np.random.default_rng(0)
    level, query = rng.integers(0, 6, 500), rng.integers(0, 20, 500)
    x = np.column_stack([query, level[:, None] == np.arange(6)])
    rows = binned(x, device, label=level, query=query).train
    bins = unpack(rows.bins)
    assert len(rows.bins.columns) < 7
    assert_array_equal(np.flatnonzero(np.diff(bins[:, 0])) + 1, rows.query_starts[1:-1])
    assert_array_equal(bins[:, 1:].argmax(axis=1), to_host(rows.labels)[0])


@pytest.mark.parametrize("workers", [2, 5])
def test_workers_hold_the_rows_of_one_process(workers, device):
    read = tm.Read(mixed_table(1500), label="y", weight="w", valid=0.2)
    whole = tm.Bin(31).run(read.run(), device="cpu")

    def work(collective):
        context = tm.Context(requested_device=device, collective=collective)
        share = tm.Bin(31).run_in(context, read.run_in(context, None))
        return share, [unpack(rows.bins) for rows in (share.train, share.valid["valid"])]

    shares, bins = zip(*on_workers(workers, work), strict=True)
    assert_array_equal(np.vstack([own[0] for own in bins]), unpack(whole.train.bins))
    assert_array_equal(np.vstack([own[1] for own in bins]), unpack(whole.valid["valid"].bins))
    first_row = 0
    for share in shares:
        assert share.schema == whole.schema
        assert_array_equal(np.concatenate(share.cuts), np.concatenate(whole.cuts))
        assert_array_equal(share.train.bins.features, shares[0].train.bins.features)
        assert (share.train.first_row, share.train.total_rows) == (first_row, whole.train.bins.rows)
        first_row += share.train.bins.rows


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_values_that_merge_in_float32_are_reported_by_name(dtype, device):
    table = pa.table({"c": list("abab"), "fine": [0.1, 0.2, 0.3, 0.4], "y": [0, 1, 0, 1]})
    with warnings.catch_warnings(action="error"):
        binned(table, device, label="y")
    serial = pa.array(2**40 + np.arange(4, dtype=dtype))
    with pytest.warns(tm.TreemillWarning, match="of 'serial' are equal as float32"):
        binned(table.append_column("serial", serial), device, label="y")


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_values_that_merge_in_float32_but_fill_every_bin_get_no_warning(dtype, device):
    serial = 10**9 + 30 * np.arange(10_000, dtype=dtype)
    assert len(np.unique(serial.astype(np.float32))) < 5000
    with warnings.catch_warnings(action="error"):
        data = binned(pa.table({"serial": serial, "y": 0 * serial}), device, label="y")
    assert len(data.cuts[0]) == 254


@pytest.mark.parametrize("saved", [False, True])
def test_like_reuses_cuts_and_dictionaries(saved, device, tmp_path):
    first = binned(pa.table({"x": [1, 2, 3], "c": list("bba"), "y": [0, 1, 0]}), "cpu", label="y")
    first.save(tmp_path / "first.bins")
    stage = tm.Bin(like=tmp_path / "first.bins" if saved else first)
    other = pa.table({"c": list("azb"), "y": [1, 1, 0], "x": [100, 2.2, -1]})
    second = binned(other, device, stage, label="y")
    a, b = (1 + first.schema.features[1].categories.index(name) for name in "ab")
    assert second.schema.identity() == first.schema.identity()
    assert second.cuts[0].tolist() == [1.5, 2.5]
    assert unpack(second.train.bins).tolist() == [[3, a], [2, 0], [1, b]]


def test_like_refuses_a_max_bin_that_it_would_ignore():
    x = np.arange(50.0)[:, None]
    first = binned(x, "cpu", tm.Bin(20), label=x[:, 0])
    assert_same_bins(binned(x, "cpu", tm.Bin(20, like=first), label=x[:, 0]), first)
    with pytest.raises(tm.ConfigError, match=r"max_bin is 10, but .* 20"):
        binned(x, "cpu", tm.Bin(10, like=first), label=x[:, 0])


@pytest.mark.parametrize(
    "settings",
    [{"max_bin": 1}, {"max_bin": 65536}, {"max_bin": 2.5}, {"max_categories": 0}, {"like": 3}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(tm.ConfigError, match=next(iter(settings))):
        tm.Bin(**settings)


@pytest.mark.parametrize("given", ["model", "bundle", "file", "folder"])
def test_like_takes_a_model_in_any_form(given, tmp_path):
    table = mixed_table(400)
    first = binned(table, "cpu", tm.Bin(20), label="y", weight="w")
    model = tm.Train(objective="regression", num_iterations=1).run(first)
    bundle = tm.Export(tmp_path / "out", formats=[]).run(model, device="cpu")
    forms = {"model": model, "bundle": bundle, "folder": str(bundle.path)}
    stage = tm.Bin(like=forms.get(given, bundle.path / "model.treemill"))
    second = binned(table.slice(350), "cpu", stage, label="y", weight="w")
    assert_array_equal(unpack(second.train.bins), unpack(first.train.bins)[350:])


def test_like_names_a_path_that_holds_no_bins(tmp_path):
    (tmp_path / "notes.txt").write_text("no bins here")
    for name in ("notes.txt", "absent"):
        with pytest.raises(tm.DataError, match=name):
            binned(mixed_table(9), "cpu", tm.Bin(like=tmp_path / name), label="y")


def test_bundling_never_changes_the_model(device, monkeypatch):
    table, settings = mixed_table(600), {"label": "y", "valid": 0.2}
    shared = binned(table, device, **settings)
    monkeypatch.setattr("treemill.ingest.bin.merge_exclusive", lambda matrix, collective: matrix)
    apart = binned(table, device, **settings)
    assert len(shared.train.bins.columns) == len(apart.train.bins.columns) - 4
    train = tm.Train(objective="regression", num_iterations=3, min_data_in_leaf=3)
    one, other = train.run(shared), train.run(apart)
    assert set(one.forest.feature) & {1, 2, 3, 4, 5}
    assert (one.fingerprint, one.history) == (other.fingerprint, other.history)


def test_no_converted_copy_of_the_table_is_made():
    x = np.random.default_rng(0).integers(0, 3, (1_000_000, 40), np.int8)
    first = binned(x[:100], "cpu", label=np.ones(100))
    y = np.ones(len(x), np.float32)
    tracemalloc.start()
    data = binned(x, "cpu", tm.Bin(like=first), label=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data.nbytes < peak < data.nbytes + x.nbytes / 8
