"""Too little memory on the GPU changes where things lie, and never the model."""

import logging

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.sweep import OBJECTIVES, assert_same_model, combination
from tests.train.tables import binned, table
from treemill.device import CUDA
from treemill.ingest.binning import placement
from treemill.train.boosting import grower

pytestmark = pytest.mark.filterwarnings("ignore:No tree has a split", "ignore:Column .* categories")


def spill_all_bins(monkeypatch):
    monkeypatch.setattr(placement, "free_bytes", lambda device: 0)


def trained_with_peak(stage, data):
    """Also return the most that the backend took besides the bins."""
    CUDA.native.take_peak_bytes()
    before, model = CUDA.native.held_bytes(), stage.run(data)
    return model, CUDA.native.take_peak_bytes() - before


def assert_same_when_squeezed(run, seed, monkeypatch):
    data = binned(run.train, run.valid, max_bin=run.settings.pop("max_bin"))
    stage = tm.Train(**run.settings)
    expected = stage.run(data, device="cpu")
    # The rows of slots narrow first, and then the histograms are rebuilt.
    peak = trained_with_peak(stage.model_copy(update={"num_iterations": 1}), data.to("cuda"))[1]
    room = [0, peak // 4, peak - 24 * len(run.train.x), 2 * peak, peak // 2][seed % 5]
    monkeypatch.setattr(grower, "_room", lambda device: room)
    if seed % 3:
        spill_all_bins(monkeypatch)
    on_gpu = data.to("cuda")
    assert bool(on_gpu.spilled_bytes) == bool(seed % 3)
    assert_same_model(stage.run(on_gpu), expected)


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("seed", range(130))
def test_limited_memory_equals_unlimited_with_random_options(seed, monkeypatch):
    assert_same_when_squeezed(combination(seed), seed, monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1000, 1000 + len(OBJECTIVES)))
def test_limited_memory_equals_unlimited_on_tiny_tables(seed, monkeypatch):
    run = combination(seed, most_rows=600)
    run.settings |= {"num_iterations": 2, "num_leaves": min(run.settings["num_leaves"], 9)}
    assert_same_when_squeezed(run, seed, monkeypatch)


@pytest.mark.gpu
@pytest.mark.parametrize(("max_bin", "fraction"), [(63, 1), (300, 1), (63, 0.4)])
@pytest.mark.parametrize("spare_bytes_a_row", [40, 80])
def test_rows_of_slots_keep_to_the_room(max_bin, fraction, spare_bytes_a_row, monkeypatch):
    rows = table("binary", 1024, columns=int(9000 / max_bin / fraction) + 40, categories=(30,))
    data = binned(rows, max_bin=max_bin)
    stage = tm.Train(objective="binary", num_iterations=2, max_depth=2, feature_fraction=fraction)
    spill_all_bins(monkeypatch)
    monkeypatch.setattr("treemill.train.crossing.fitting.with_profile", lambda model, *_: model)
    monkeypatch.setattr(grower, "_room", lambda device: 0)
    least = trained_with_peak(stage, data.to("cuda"))[1]
    more = spare_bytes_a_row * 1024
    monkeypatch.setattr(grower, "_room", lambda device: least + more)
    model, peak = trained_with_peak(stage, data.to("cuda"))
    assert least + more // 2 < peak < least + 2 * more
    assert_same_model(model, stage.run(data, device="cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_bin_and_folds_work_on_spilled_bins(container, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    x = np.where(rng.random((600, 20)) < np.geomspace(0.9, 0.01, 20), rng.normal(size=(600, 20)), 0)
    x[:, 1:5] = rng.integers(5, size=(600, 1)) == np.arange(4)
    read = tm.Read(container(x), label=x @ np.geomspace(1, 9, 20)), tm.Split(folds=2), tm.Bin()
    stage = tm.Train(num_iterations=2, num_leaves=6, min_data_in_leaf=2)
    expected = tm.Pipeline(*read, stage).run(device="cpu")
    spill_all_bins(monkeypatch)
    monkeypatch.setattr(grower, "_room", lambda device: 0)
    tm.Pipeline(*read).run(device="cuda").save(tmp_path / "bins")
    data = tm.BinnedDataset.load(tmp_path / "bins", "cuda")
    model = stage.run(data)
    assert data.spilled_bytes
    assert_same_model(model, expected)
    assert_array_equal(model.cv.predictions, expected.cv.predictions)


@pytest.mark.gpu
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_workers_with_different_room_give_the_same_model(container, monkeypatch):
    rows = table("regression", 900, columns=40)
    rows.x[:, 30:][np.random.default_rng(0).random((900, 10)) > 0.02] = 0
    read, stage = tm.Read(container(rows.x), label=rows.y), tm.Train(num_iterations=2, num_leaves=9)
    expected, rooms = tm.Pipeline(read, tm.Bin(), stage).run(device="cpu"), [0, 1 << 30]
    spill_all_bins(monkeypatch)
    monkeypatch.setattr(grower, "_room", lambda device: rooms.pop())

    def work(collective):
        context = tm.Context(collective=collective, requested_device="cuda", gpu_memory="1GB")
        return stage.run_in(context, tm.Bin().run_in(context, read.run_in(context, None)))

    for model in on_workers(2, work):
        assert_same_model(model, expected)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 20, (20_000, 400), np.int8)
    stage = tm.Train(num_iterations=1, num_leaves=4, feature_fraction=0.1)
    return tm.Pipeline(tm.Read(x, label=x.sum(axis=1)), tm.Bin(), stage)


@pytest.mark.gpu
def test_bins_beyond_the_limit_stream_and_the_log_says_so(wide, caplog):
    caplog.set_level(logging.INFO, "treemill")
    expected = wide.run(device="cuda")
    assert "host memory" not in caplog.text
    CUDA.native.take_peak_bytes()
    before = CUDA.native.held_bytes()
    model = wide.run(device="cuda", gpu_memory=before + (7 << 20))
    assert CUDA.native.take_peak_bytes() - before <= 7 << 20
    assert caplog.text.count("7.8 MiB of bins do not fit on the GPU") == 1
    assert_same_model(model, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("formats", ["report", pytest.param("triton", marks=pytest.mark.hardware)])
def test_a_whole_job_keeps_to_the_limit_and_writes_the_same_scores(wide, formats, tmp_path):
    x, y = wide.stages[0].source, wide.stages[0].label

    def job(folder, **options):
        judge, export = tm.Evaluate(x, label=y), tm.Export(folder / "out", formats=formats)
        stages = *wide.stages, judge, export, tm.Score(x, folder / "scores", explain=2)
        scores = pq.read_table(tm.Pipeline(*stages).run(device="cuda", **options))
        return scores, tm.load(folder / "out").evaluation

    expected = job(tmp_path / "free")
    CUDA.native.take_peak_bytes()
    before = CUDA.native.held_bytes()
    assert job(tmp_path / "limited", gpu_memory=before + (7 << 20)) == expected
    assert CUDA.native.take_peak_bytes() - before <= 7 << 20


@pytest.mark.gpu
def test_a_limit_that_nothing_fits_in_is_an_error_and_ends_with_the_run():
    x = np.arange(400_000, dtype=np.float32)[:, None]
    pipeline = tm.Pipeline(tm.Read(x, label=x), tm.Bin(), tm.Train(num_iterations=1, num_leaves=2))
    with pytest.raises(tm.DeviceError, match="Use a higher gpu_memory"):
        pipeline.run(device="cuda", gpu_memory="1MiB")
    assert CUDA.native.Scratch(64 << 20).address()


@pytest.mark.parametrize("size", ["lots", "", "1,5GB", 4, 0.5, -1, True, "1e99", [4], np.inf])
def test_a_size_that_makes_no_sense_is_refused(wide, size):
    with pytest.raises(tm.ConfigError, match="give a size such as '4GB'"):
        wide.run(device="cpu", gpu_memory=size)
    with pytest.raises(tm.ConfigError, match="gpu_memory"):
        tm.Bin().run(gpu_memory=size)


@pytest.mark.parametrize("size", ["4GB", "4 gb", "0.5GiB", "512M", 4e9, np.int64(1 << 30)])
def test_the_cpu_ignores_the_limit(wide, size):
    assert_same_model(wide.run(device="cpu", gpu_memory=size), wide.run(device="cpu"))


@pytest.mark.gpu
def test_bins_make_room_for_many_classes_even_if_they_were_on_the_card(monkeypatch):
    rows = table("multiclass", 1000, outputs=9)
    data, stage = binned(rows).to("cuda"), tm.Train(num_iterations=1, num_leaves=3)
    monkeypatch.setattr(placement, "free_bytes", lambda device: 100 * 1000)
    stage.run(data)
    assert not data.spilled_bytes
    stage, held = stage.model_copy(update={"objective": "multiclass"}), CUDA.native.held_bytes()
    assert_same_model(stage.run(data), stage.run(binned(rows), device="cpu"))
    assert CUDA.native.held_bytes() <= held - data.spilled_bytes < held


@pytest.mark.gpu
@pytest.mark.parametrize("mebibytes", [3, 5, 8, 11])
@pytest.mark.parametrize("shape", ["many values", "many classes", "many columns"])
def test_every_limit_above_the_least_is_kept(shape, mebibytes):
    rng, stage = np.random.default_rng(0), tm.Train(num_iterations=1, num_leaves=3)
    x, y = rng.random((3000, 160), np.float32), rng.integers(20, size=3000)
    if shape == "many classes":
        x, stage = x[:, :9], tm.Train(objective="multiclass", num_iterations=1, num_leaves=3)
    if shape == "many columns":
        x = sparse.random_array((3000, 20_000), density=1e-4, rng=0, format="csr")
    pipeline, held = tm.Pipeline(tm.Read(x, label=y), tm.Bin(), stage), CUDA.native.held_bytes()
    model = pipeline.run(device="cuda", gpu_memory=held + (mebibytes << 20))
    expected = pipeline.run(device="cpu")
    assert_same_model(model, expected)
    assert_array_equal(model.profile.counts, expected.profile.counts)
    assert_array_equal(model.profile.sample, expected.profile.sample)


@pytest.mark.gpu
def test_little_room_never_takes_more_than_ample_room(monkeypatch):
    x = np.random.default_rng(0).integers(3, size=(20_000, 2))
    data = tm.Bin().run(tm.Read(x, label=x[:, 0]).run(), device="cuda")
    stage = tm.Train(num_iterations=1, num_leaves=8)
    ample = trained_with_peak(stage, data)[1]
    monkeypatch.setattr(grower, "_room", lambda device: 0)
    assert trained_with_peak(stage, data)[1] <= ample
