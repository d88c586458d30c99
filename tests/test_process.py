"""Living in a long-running process: threads, forks, many trainings, and a full GPU."""

import gc
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.train.tables import table
from treemill.device import Device

ROWS = table("binary", 3000, categories=(12,))


def train(device, seed=0, rounds=3):
    return tm.Pipeline(
        tm.Read(ROWS.x, label=ROWS.y, categorical=[5], valid=0.2),
        tm.Bin(),
        tm.Train(objective="binary", num_iterations=rounds, bagging_fraction=0.8, seed=seed),
    ).run(device=device, threads=2)


def test_threads_share_a_model(device):
    model, starts = train(device, rounds=20), range(0, 3000, 50)
    with ThreadPoolExecutor(8) as pool:
        pieces = pool.map(lambda at: model.predict(ROWS.x[at : at + 50], device=device), starts)
        assert_array_equal(np.concatenate(list(pieces)), model.predict(ROWS.x, device="cpu"))


def test_threads_train_side_by_side(device):
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: train(device, seed).fingerprint, range(12)))
    assert together == [train("cpu", seed).fingerprint for seed in range(12)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_predicts_and_trains_on_the_cpu(device):
    model = train(device)
    expected = model.predict(ROWS.x, device=device)

    def child():
        assert_array_equal(model.predict(ROWS.x), expected)
        assert train("cpu").fingerprint == model.fingerprint

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


FORKING = """
import multiprocessing, sys
import treemill as tm

def in_a_child():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            print(pool.apply_async(model.predict, [row]).get(60).item())
        except tm.ConfigError as error:
            print(error)

model, row = tm.load(sys.argv[1]), {"a": 3, "b": 5}
in_a_child()
print(model.predict(row).item())
in_a_child()
"""


def test_expressions_work_after_a_fork_or_say_why_not(tmp_path):
    pytest.importorskip("polars")
    read = tm.Read({"a": [1, 3], "b": [2, 5], "y": [0, 1]}, label="y")
    stages = tm.Transform(columns={"c": "a * b"}), tm.Bin(), tm.Train(min_data_in_leaf=1)
    tm.Pipeline(read, *stages).run(device="cpu").save(tmp_path / "model")
    lines = subprocess.check_output([sys.executable, "-c", FORKING, tmp_path / "model"], text=True)
    before, parent, after = lines.splitlines()
    assert before == parent
    assert "Start processes with 'spawn'" in after


def held_bytes(device):
    """The host's resident memory, and what the backend's allocator and CuPy's pool hold."""
    gc.collect()
    native = Device(device).native
    native.take_peak_bytes()
    pooled = Device(device).xp.get_default_memory_pool().total_bytes() if device == "cuda" else 0
    return psutil.Process().memory_info().rss, native.take_peak_bytes() + pooled


def held_after(trainings, device):
    for seed in range(trainings):
        train(device, seed).predict(ROWS.x, device=device)
    return held_bytes(device)


def test_200_trainings_leave_no_memory_behind(device):
    # In this process, what other tests left would move the resident memory either way.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        held = fresh.map(held_after, [40, 200], [device] * 2)
        (host, allocated), (later_host, later_allocated) = held
    assert later_allocated <= allocated
    # The bins and the grower of one training take over 100 kB.
    assert later_host - host < 200 * 40_000


@pytest.mark.gpu
def test_too_little_gpu_memory_is_an_error_that_leaves_nothing(tmp_path):
    # Even one histogram, of a million cells for each of 64 targets, takes half a gigabyte.
    x = np.random.default_rng(0).random((60_000, 16), np.float32)
    pipeline = tm.Pipeline(
        tm.Read(x, label=np.tile(x, 4)),
        tm.Bin(max_bin=65_535),
        tm.Train(num_leaves=4096, min_data_in_leaf=1),
        tm.Export(tmp_path / "out"),
    )
    before = held_bytes("cuda")[1] - Device("cuda").xp.get_default_memory_pool().total_bytes()
    with pytest.raises(tm.DeviceError, match=r"too little GPU memory.*num_leaves"):
        pipeline.run(device="cuda", gpu_memory=Device("cuda").native.held_bytes() + (400 << 20))
    after = held_bytes("cuda")[1] - Device("cuda").xp.get_default_memory_pool().total_bytes()
    assert after <= before
    assert not list(tmp_path.iterdir())
    assert train("cuda").fingerprint == train("cpu").fingerprint
