"""One model: on both devices, with any number of threads, and on any number of workers.

`pytest -m gpu -k tiny` is small enough for compute-sanitizer.
"""

import numpy as np
import pytest

import treemill as tm
from tests.train.sweep import ALONE, OBJECTIVES, alone, assert_same_model, combination
from tests.train.tables import binned, fit, fit_on_workers, table

pytestmark = pytest.mark.filterwarnings("ignore:No tree has a split")
SEEDS = range(130)


def assert_same_on_both(train, valid, settings):
    settings = dict(settings)
    data = binned(train, valid, max_bin=settings.pop("max_bin", 255))
    stage = tm.Train(**settings)
    assert_same_model(stage.run(data, device="cuda"), stage.run(data, device="cpu"))


def test_the_sweep_has_every_option():
    combined = {option for seed in SEEDS for option in combination(seed, most_rows=150).settings}
    assert {*ALONE, "init_model"} == set(tm.Train.model_fields) and combined >= set(ALONE)


@pytest.mark.parametrize("option", ALONE)
def test_every_option_takes_effect(device, option):
    with_it, without = (
        fit(run.train, run.valid, device=device, **run.settings)
        for run in (alone(option), alone(option, applied=False))
    )
    if option in ("metric", "eval_at"):
        assert with_it.history != without.history
    elif option == "gain_precision":
        assert (with_it.forest.gain == with_it.forest.gain.astype(np.float32)).all()
        assert (without.forest.gain != without.forest.gain.astype(np.float32)).any()
    else:
        assert with_it.fingerprint != without.fingerprint


@pytest.mark.gpu
@pytest.mark.parametrize("option", ALONE)
def test_the_gpu_equals_the_cpu_with_one_option(option):
    assert_same_on_both(**vars(alone(option, rows=3000)))


@pytest.mark.gpu
@pytest.mark.hardware
@pytest.mark.parametrize("seed", SEEDS)
def test_the_gpu_equals_the_cpu_with_random_options(seed):
    assert_same_on_both(**vars(combination(seed)))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(26))
def test_the_gpu_equals_the_cpu_on_two_rounds_that_suit_the_emulator(seed):
    run = combination(seed)
    has_outputs = run.train.y.ndim == 2 or run.settings["objective"] == "multiclass"
    leaves = min(
        run.settings["num_leaves"], 40 if has_outputs or "num_class" in run.settings else 1000
    )
    short = {"num_iterations": 2, "num_leaves": leaves}
    assert_same_on_both(run.train, run.valid, run.settings | short)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1000, 1000 + len(OBJECTIVES)))
def test_the_gpu_equals_the_cpu_on_tiny_tables(seed):
    run = combination(seed, most_rows=400)
    small = {"num_iterations": 2, "num_leaves": min(run.settings["num_leaves"], 12)}
    assert_same_on_both(run.train, run.valid, run.settings | small)


@pytest.mark.gpu
@pytest.mark.hardware
def test_the_gpu_equals_the_cpu_on_a_million_rows():
    rows = table("binary", 1_100_000, columns=12, categories=(40,))
    settings = {"objective": "binary", "num_iterations": 20, "num_leaves": 255, "metric": "auc"}
    assert_same_on_both(rows[:1_000_000], rows[1_000_000:], settings | {"feature_fraction": 0.8})


@pytest.mark.gpu
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.hardware
def test_the_gpu_equals_the_cpu_at_the_most_bins_and_categories(outputs):
    rows = table("binary", 150_000, outputs=outputs, categories=(65_535,))
    settings = {"objective": "binary", "num_iterations": 2, "num_leaves": 6, "max_bin": 65_535}
    assert_same_on_both(rows, rows, settings | {"cat_smooth": 1, "max_cat_threshold": 2000})


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(len(OBJECTIVES)))
def test_the_gpu_continues_a_model_from_the_cpu(seed):
    run = combination(seed, most_rows=2000)
    run.settings.pop("category_statistics", None)
    start = fit(run.train, run.valid, **run.settings)
    assert_same_on_both(run.train, run.valid, run.settings | {"init_model": start})


@pytest.mark.parametrize("seed", range(len(OBJECTIVES)))
def test_threads_change_nothing(seed):
    run = combination(seed, most_rows=12_000)
    data = binned(run.train, run.valid, max_bin=run.settings.pop("max_bin"))
    stage = tm.Train(**run.settings | {"num_iterations": 2, "num_leaves": 20})
    assert_same_model(stage.run(data, threads=3), stage.run(data, threads=1))


@pytest.mark.parametrize("seed", range(26))
def test_workers_change_nothing_even_if_one_has_no_rows(device, seed):
    run = combination(seed, most_rows=2000)
    settings = run.settings | {"num_leaves": min(run.settings["num_leaves"], 10)}
    expected = fit(run.train, run.valid, **settings)
    shares = [(1, 1), (5, 0, 2), (0, 1, 3)][seed % 3]
    for model in fit_on_workers(shares, run.train, run.valid, device=device, **settings):
        assert_same_model(model, expected)
