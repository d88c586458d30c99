"""A binned data set survives a file and a change of device."""

import pickle

import numpy as np
import pytest

import treemill as tm
from tests.ingest.engine import assert_same_bins, binned, mixed_table
from treemill.device import Device, device_of
from treemill.ingest.binning.file import BINS_FILE


@pytest.fixture(scope="module")
def data():
    table = mixed_table(700).append_column("q", [np.arange(700) // 9])
    valid = {"a.b": table.slice(0, 90), "0.": table.slice(300)}
    return binned(table, "cpu", label="y", weight="w", query="q", valid=valid)


def test_a_saved_set_loads_on_either_device(data, device, tmp_path):
    data.to(device).save(tmp_path / "data.bins")
    loaded = tm.BinnedDataset.load(tmp_path / "data.bins", device=device)
    assert loaded.device == device_of(loaded.valid["0."].weights) == Device(device)
    assert_same_bins(loaded, data)


def test_moving_copies_only_when_it_must(data, device):
    moved = data.to(device)
    assert moved.device == Device(device)
    assert moved.to(device) is moved
    assert_same_bins(moved.to("cpu"), data)
    assert_same_bins(pickle.loads(pickle.dumps(data)), data)


def test_the_summary_gives_rows_and_memory():
    x = np.arange(2048 * 256).reshape(2048, 256) % 7
    small = binned(x, "cpu", label=np.zeros(2048))
    assert small.nbytes == 2048 * 256 // 2 + 2048 * 4
    assert repr(small) == "<BinnedDataset of 256 features, 2,048 training rows; 0.3 MiB on cpu>"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda raw: raw[:-100], "truncated"),
        (lambda raw: raw[:-100] + b"\xff" + raw[-99:], "altered"),
        (lambda raw: raw.replace(b"data 4\n", b"data 5\n", 1), "version 5.*Upgrade"),
        (lambda raw: b"", "not a treemill binned data file"),
    ],
)
def test_a_damaged_file_is_refused_by_name(change, message, data, tmp_path):
    path = tmp_path / "data.bins"
    data.save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(tm.DataError, match=f"data.bins.*{message}"):
        tm.BinnedDataset.load(path, device="cpu")


@pytest.mark.parametrize(
    "name",
    ["cuts", "cut_counts", "0.bins", "0.features", "0.labels", "1.weights", "2.query_starts"],
)
def test_arrays_that_do_not_fit_together_are_refused(name, data, tmp_path):
    path = tmp_path / "data.bins"
    data.save(path)
    document, arrays = BINS_FILE.load(path, lambda *parts: parts)
    BINS_FILE.save(path, document, arrays | {name: arrays[name][..., :-1]})
    with pytest.raises(tm.DataError, match="damaged"):
        tm.BinnedDataset.load(path, device="cpu")


def test_a_loaded_set_trains_to_the_same_model_every_time(data, device, tmp_path):
    data.save(tmp_path / "data.bins")
    loaded = tm.BinnedDataset.load(tmp_path / "data.bins", device=device)
    train = tm.Train(objective="lambdarank", num_iterations=2, num_leaves=4)
    assert len({train.run(bins).fingerprint for bins in (data, loaded, loaded)}) == 1
    assert_same_bins(loaded, data)
