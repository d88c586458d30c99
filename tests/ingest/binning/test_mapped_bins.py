"""Large saved bins stay in their file, and are checked before anything reads them."""

import os
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import treemill as tm
from tests.ingest.engine import assert_same_bins, binned, mixed_table

TRAIN = tm.Train(num_iterations=2, num_leaves=4)


@pytest.fixture(scope="module")
def data():
    return binned(mixed_table(1500), "cpu", label="y", valid=0.2)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr("treemill.ingest.binning.file.LEAST_MAPPED", 1)
    for module in "archive", "mapped_bytes":
        monkeypatch.setattr(f"treemill.{module}.CHUNK_BYTES", 1000)


@pytest.fixture
def path(data, tmp_path):
    data.save(tmp_path / "data.bins")
    return tmp_path / "data.bins"


def load(path):
    return tm.BinnedDataset.load(path, "cpu")


def flip(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_mapped_bins_train_move_save_and_pickle_as_others_do(data, path, device):
    assert load(path).train.bins.mapped and load(path).valid["valid"].bins.mapped
    expected, loaded = TRAIN.run(data).fingerprint, tm.BinnedDataset.load(path, device)
    assert TRAIN.run(load(path), device=device).fingerprint == expected
    written = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == written
    assert_same_bins(loaded.to("cpu"), data)
    assert_same_bins(pickle.loads(pickle.dumps(load(path))), data)


@pytest.mark.parametrize(
    "use",
    [
        TRAIN.run,
        pickle.dumps,
        tm.BinnedDataset.check,
        lambda bins: bins.valid["valid"].bins.native(),
    ],
)
def test_loading_reads_no_bins_and_their_first_use_refuses_damage(use, data, path):
    flip(path, -100)
    loaded = load(path)
    assert repr(loaded) == repr(data) and loaded.to("cpu") is loaded
    assert tm.Bin(like=path).reused().bins_like(data.binning)
    with pytest.raises(tm.DataError, match=r"data\.bins is truncated or altered"):
        use(loaded)


def test_every_part_of_the_file_is_under_a_checksum(data, path):
    whole = path.read_bytes()
    gap = len(whole) - data.valid["valid"].bins.data.nbytes - 64
    for at in [*range(40), *range(40, len(whole), len(whole) // 40), gap - 1, gap, -1]:
        path.write_bytes(whole)
        flip(path, at)
        with pytest.raises(tm.DataError, match=r"data\.bins"):
            load(path).check()
    for size in 45, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(tm.DataError, match=r"data\.bins is truncated"):
            load(path)


def test_a_code_out_of_range_is_refused_under_a_right_checksum(path):
    values = np.arange(1500)[:, None] % [2, 9, 100, 300]
    read = tm.Read(values, label=values[:, 0]).run()
    data = tm.Bin(max_bin=511).run(read, device="cpu")
    bins = data.train.bins
    assert bins.columns[:, 1].tolist() == [2, 4, 8, 16]
    for offset, bits, _ in bins.columns.tolist():
        wrong = bins.data.copy()
        wrong[offset + bins.rows * bits // 8 - 1] = 255
        replace(data, train=replace(data.train, bins=replace(bins, data=wrong))).save(path)
        with pytest.raises(tm.DataError, match=r"data\.bins is damaged"):
            TRAIN.run(load(path))


def test_the_file_may_be_replaced_or_deleted_while_it_is_mapped(data, path):
    first, second = load(path), load(path)
    data.take(range(100)).save(path)
    assert_same_bins(first, data)
    path.unlink()
    assert_same_bins(second, data)


@pytest.mark.parametrize("is_shorter", [False, True])
def test_a_file_overwritten_in_place_is_refused_at_the_next_use(is_shorter, data, path):
    loaded, other = load(path).check(), path.with_name("other")
    zeros = replace(data.train.bins, data=np.zeros_like(data.train.bins.data))
    replace(data, train=replace(data.train, bins=zeros)).save(other)
    path.write_bytes(other.read_bytes()[: 100 if is_shorter else None])
    os.utime(path, (1, 1))  # The clock may not have ticked since the file was written.
    with pytest.raises(tm.DataError, match=r"data\.bins is truncated or altered"):
        TRAIN.run(loaded)


def test_saving_loading_and_checking_hold_no_copy_of_the_bins(tmp_path, monkeypatch):
    for module in "archive", "mapped_bytes":
        monkeypatch.setattr(f"treemill.{module}.CHUNK_BYTES", 1 << 16)
    values = np.random.default_rng(0).integers(0, 5, (20_000, 400), np.int8)
    large = binned(values, "cpu", label=np.zeros(len(values)))
    tracemalloc.start()
    try:
        large.save(tmp_path / "large")
        load(tmp_path / "large").check()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < large.nbytes / 4


def test_the_cache_rebuilds_damaged_bins(tmp_path, caplog):
    pq.write_table(mixed_table(300), tmp_path / "in.parquet")
    pipeline = tm.Pipeline(tm.Read(tmp_path / "in.parquet", label="y"), tm.Bin())
    first = pipeline.run(cache=tmp_path / "cache", device="cpu")
    assert pipeline.run(cache=tmp_path / "cache", device="cpu").train.bins.mapped
    flip(next((tmp_path / "cache").glob("*.bins")), -100)
    assert_same_bins(pipeline.run(cache=tmp_path / "cache", device="cpu"), first)
    assert "Rebuilding the damaged cache entry" in caplog.text
