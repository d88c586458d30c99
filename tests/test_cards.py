"""Which card a build is for, which card does the work, and whose memory it takes."""

import os
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treemill as tm
from tests.train.tables import table
from treemill import device as devices
from treemill.cards import card_obstacle
from treemill.device import CUDA, to_host

ROOT = Path(__file__).parents[1]
ROWS = table("binary", 500, categories=(12,))
WHEEL = (ROOT / ".ci/wheel").read_text().partition('CUDAARCHS="')[2].partition('"')[0]


def binned(x=ROWS.x, device="auto"):
    rows = tm.Read(x, label=ROWS.y, categorical=[5], valid=0.2).run()
    return tm.Bin().run(rows, device=device)


def trained(bins, device="auto"):
    return tm.Train(objective="binary", num_iterations=2, num_leaves=4).run(bins, device=device)


@pytest.mark.parametrize(
    ("built", "runs", "fails"),
    [
        ("90", [90, 100, 120], [75, 80, 89]),
        ("80-real", [80, 86, 89], [75, 90]),
        ("75-virtual", [75, 86, 120], [61, 70]),
        ("90a 100f-real", [90, 100, 103], [89, 120]),
        ("native", [75, 90], [70]),
        (WHEEL.replace(";", " "), [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121, 130], [70]),
    ],
)
def test_a_build_knows_which_cards_it_runs_on(built, runs, fails):
    assert [card for card in runs + fails if card_obstacle(card, built) is None] == runs


class Backend:
    """Stands in for the CUDA backend where it differs from the given one."""

    def __init__(self, real=None, **calls):
        vars(self).update(calls, real=real)

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.mark.parametrize(
    ("card", "reason"), [(80, "sm_80.*built for sm_90; reinstall"), (70, "needs sm_75")]
)
def test_auto_takes_the_cpu_for_a_card_that_the_build_cannot_use(monkeypatch, card, reason):
    calls = {"capability": lambda _: card, "architectures": lambda: "90"}
    cuda, real = Backend(device_count=lambda: 1, current_card=lambda: 0, **calls), devices._backend
    monkeypatch.setattr(devices, "find_spec", lambda name: True)
    monkeypatch.setattr(devices, "_backend", lambda kind: cuda if kind == "cuda" else real(kind))
    assert devices.choose_device("auto").kind == "cpu" == binned().device.kind
    with pytest.raises(tm.DeviceError, match=reason):
        devices.choose_device("cuda")
    with pytest.raises(tm.DeviceError, match="no GPU 1; this process sees 1"):
        devices.choose_device("cuda:1")


@pytest.mark.parametrize(
    ("release", "compiles", "cards", "expected"),
    [
        ("13.0", True, "8.6 9.0 8.6", "|86;90"),
        ("13.0", True, "7.0", "|75"),
        ("13.0", True, "6.1 8.9", "|89"),
        ("13.0", True, "13.0", "|121"),
        ("13.0", True, "", "|75"),
        ("12.4", True, "9.0", "nvcc was of CUDA 12.4, and 13 is needed|90"),
        ("13.0", False, "9.0", "nvcc could not compile with the host's C++ compiler|90"),
    ],
)
def test_an_old_card_or_compiler_changes_the_build_and_does_not_fail_it(
    tmp_path, release, compiles, cards, expected
):
    """Scripts stand in for nvcc and nvidia-smi."""
    cmake = shutil.which("cmake") or pytest.skip("CMake is not on PATH")
    scripts = {
        "nvidia-smi": f"for card in {cards}; do echo $card; done",
        "nvcc": f"""case $1 in --version) echo "release {release}, V{release}.88";;
            --list-gpu-code) echo sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_121 sm_120;;
            *) exit {int(not compiles)};; esac""",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "ask.cmake").write_text(f"""include("{ROOT}/csrc/cuda.cmake")
        find_cuda_obstacle(nvcc why)
        find_cuda_architectures(nvcc chosen)
        message("${{why}}|${{chosen}}")""")
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run = subprocess.run([cmake, "-P", tmp_path / "ask.cmake"], env=env, capture_output=True)
    assert run.stderr.decode().strip() == expected


def test_nccl_loads_from_its_wheel():
    if not (find_spec("cupy") and find_spec("nvidia") and find_spec("nvidia.nccl")):
        pytest.skip("CuPy and NCCL's wheel are not both installed")
    code = "from treemill.pipelines.cluster.gpu_collective import *; load_nccl().get_version()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def cards_used(monkeypatch):
    """Gives the emulator a second card, and collects the cards that are current for native work."""
    cupy = import_module("cupy")
    if not hasattr(cupy, "EMULATED"):
        pytest.skip("the second card is the emulator's")
    used, real = set(), devices._backend

    class Watched(Backend):
        def __getattr__(self, name):
            if name not in ("set_threads", "architectures", "capability"):
                used.add(cupy.cuda.runtime.getDevice())
            return super().__getattr__(name)

    cuda = Watched(real("cuda"), device_count=lambda: 2, current_card=cupy.cuda.runtime.getDevice)
    monkeypatch.setattr(devices, "_backend", lambda kind: cuda if kind == "cuda" else real(kind))
    return used


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:1"])
def test_work_runs_on_the_card_that_holds_its_data(cards_used, device, tmp_path):
    with devices.cupy().cuda.Device(1):
        x = CUDA.put(ROWS.x)
    bins, expected = binned(x, device), trained(binned(device="cpu"))
    model = trained(bins, device)
    results = [model.predict(x, device=device), model.predict(x.astype("f8")), model.encode(x)]
    tm.Score(x, tmp_path / "scores").run(model, device=device)
    bins.save(tmp_path / "bins")
    assert cards_used == {1} == {bins.device.card} == {result.device.id for result in results}
    assert_array_equal(to_host(results[0]), expected.predict(ROWS.x))
    for work in (lambda: binned(x, "cuda:0"), lambda: model.predict(x, device="cuda:0")):
        with pytest.raises(tm.DeviceError, match="data is on GPU 1, but device is 'cuda:0'"):
            work()


@pytest.mark.gpu
def test_a_card_can_be_chosen_for_files(cards_used, tmp_path, monkeypatch):
    monkeypatch.setattr("treemill.ingest.tables.frames.PIECE_BYTES", 1 << 12)
    flights = ROOT / "examples/flights"
    rows = tm.Read(
        flights, label="late", features=["dest", "distance"], partitions="origin = 'LGA'"
    )
    few = tm.Transform(filter="distance < 150")
    job = tm.Pipeline(rows, few, tm.Bin(), tm.Train(num_iterations=1, num_leaves=2))
    for _ in "ab":  # The second run loads the bins.
        job.run(device="cuda:1", threads=2, cache=tmp_path)
    bins = binned(device="cuda:1")
    trained(bins).predict(ROWS.x, device="cuda:1")
    assert cards_used == {1}
    cards_used.clear()
    assert bins.to("cuda") is bins and bins.to("cuda:0").device.card == 0
    assert trained(bins, "cuda:0").fingerprint == trained(bins).fingerprint


FILL = {
    "cupy": "blocks = fill(cupy.cuda.alloc); del blocks",
    "cupy in use": "blocks = fill(cupy.cuda.alloc); del blocks; held = cupy.cuda.alloc(1 << 28)",
    "rmm": "import rmm; free = cupy.cuda.runtime.memGetInfo()[0] - (300 << 20); "
    "rmm.reinitialize(pool_allocator=True, initial_pool_size=free // 256 * 256)",
}
STARVED = """
import cupy, numpy as np, treemill as tm

def train():
    x = np.random.default_rng(0).random((4_000_000, 64), np.float32)
    bins = tm.Bin().run(tm.Read(x, label=x[:, 0] > x[:, 1]).run(), device="cuda")
    model = tm.Train(num_iterations=2).run(bins)
    return model.fingerprint, float(model.predict(x, device="cuda").sum())

def fill(allocate):
    return [allocate(cupy.cuda.runtime.memGetInfo()[0] - (300 << 20))]

expected = train()
cupy.get_default_memory_pool().free_all_blocks()
FILL
assert cupy.cuda.runtime.memGetInfo()[0] < 320 << 20
assert train() == expected
"""


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("pool", FILL)
def test_a_pool_that_holds_the_whole_card_serves_training(pool):
    if os.environ.get("PYTEST_XDIST_WORKER"):
        pytest.skip("it fills the card, so it must run alone")
    if pool == "rmm":
        pytest.importorskip("rmm")
    subprocess.run([sys.executable, "-c", STARVED.replace("FILL", FILL[pool])], check=True)


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("protocol", ["array interface", "dlpack"])
def test_another_library_may_refill_its_array_as_soon_as_predict_returns(protocol):
    cupy, rng = import_module("cupy"), np.random.default_rng(0)
    x = rng.random((4_000_000, 8), np.float32)
    rows = tm.Read(x[:20_000], label=rng.random(20_000)).run()
    model = tm.Train(num_iterations=400).run(tm.Bin().run(rows, device="cuda"))
    expected, stream = model.predict(x, device="cuda"), cupy.cuda.Stream(non_blocking=True)
    array = cupy.asarray(x)
    cupy.cuda.Device().synchronize()
    members = {"__cuda_array_interface__": array.__cuda_array_interface__ | {"stream": stream.ptr}}
    if protocol == "dlpack":
        members = {name: getattr(array, name) for name in ("__dlpack__", "__dlpack_device__")}
    scores = model.predict(type("Foreign", (), members)())
    array.data.memset_async(0, array.nbytes, stream)
    assert_array_equal(scores.get(), expected)
