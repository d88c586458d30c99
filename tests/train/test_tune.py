"""Tune: what it searches, what it keeps, and that it is one model everywhere."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.boosting.test_loop import with_saves
from tests.train.frames import BIN, assert_same_cv, bins_of, frame, read, run_stages
from treemill.train.objectives.table import OBJECTIVES
from treemill.train.tuning import preparation

pytestmark = pytest.mark.filterwarnings("ignore:No tree has a split")
TINY = {"trials": 3, "max_trees": 9, "num_leaves": 4}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_is_tuned_within_the_tree_budget(objective):
    rows = frame(objective)
    model = tm.Pipeline(read(rows), tm.Tune(objective=objective, trials=4, max_trees=60)).run()
    trials = model.trials.to_pydict()
    blended = [r for r, weight in zip(trials["rounds"], trials["weight"], strict=True) if weight]
    assert model.forest.trees == sum(blended) <= 60 and sum(trials["weight"]) == pytest.approx(1)
    ((name, value),) = model.metrics["cv"].items()
    assert len(model.cv.metrics[name]) == 5 and value == pytest.approx(
        model.cv.metrics[name].mean()
    )
    sign = -1 if objective == "lambdarank" else 1
    finalists = [m for m, gone in zip(trials["metric"], trials["dropped"], strict=True) if not gone]
    assert sign * value <= min(sign * own for own in finalists)
    assert np.isfinite(model.cv.predictions).all() and np.ptp(model.predict(rows)) > 0


def test_it_beats_the_defaults_on_rows_that_it_has_not_seen():
    rows = frame(rows=2500)
    train, y = rows[:500], rows["y"].to_numpy()[500:]
    tuned = tm.Pipeline(read(train), tm.Tune(trials=6, max_trees=600)).run()
    plain = tm.Pipeline(read(train), tm.Bin(), tm.Train()).run()
    ours, theirs = (np.mean((own.predict(rows[500:]) - y) ** 2) for own in (tuned, plain))
    assert ours < theirs and any(tuned.trials["dropped"].to_pylist())
    assert tuned.metrics["cv"]["l2"] == pytest.approx(ours, rel=0.25)


def test_given_settings_are_held_fixed():
    rows, fixed = (
        frame("multiclass"),
        {"num_leaves": 31, "learning_rate": 0.3, "extra_trees": False},
    )
    stage = tm.Tune(
        objective="multiclass", trials=3, num_iterations=4, monotone_constraints={"x0": 1}, **fixed
    )
    model = stage.run(bins_of(rows))
    assert {name: set(model.trials[name].to_pylist()) for name in fixed} == {
        n: {v} for n, v in fixed.items()
    }
    assert max(model.trials["rounds"].to_pylist()) <= 4
    low, high = (rows.set_column(0, "x0", pa.array([x] * len(rows))) for x in (-1.0, 1.0))
    assert (model.predict(low, raw=True) <= model.predict(high, raw=True)).all()
    assert tm.Tune(num_leaves=31).cache_identity() != tm.Tune().cache_identity()


def test_a_hold_out_is_tuned_on_and_never_trained_on():
    rows = frame()
    model = tm.Tune(**TINY).run(bins_of(rows, tm.Split("x0 > 0.5"), valid={"test": rows}))
    held = rows["x0"].to_numpy() > 0.5
    squares = (model.predict(rows) - rows["y"].to_numpy()) ** 2
    assert model.cv is None and model.forest.count[0] <= (~held).sum()
    assert model.metrics["valid"]["l2"] == pytest.approx(squares[held].mean(), 1e-5)
    assert model.metrics["test"]["l2"] == pytest.approx(squares.mean(), 1e-5)


def test_many_rows_get_one_hold_out_and_other_sets_have_no_say(monkeypatch):
    monkeypatch.setattr(preparation, "_MANY_ROWS", 100)
    rows = frame()
    model = tm.Tune(**TINY).run(bins_of(rows, valid=rows[:50]))
    assert (model.cv.folds == 0).sum() == 80 and len(model.cv.metrics["l2"]) == 1
    assert model.fingerprint == tm.Tune(**TINY).run(bins_of(rows)).fingerprint
    squares = (model.predict(rows[:50]) - rows["y"].to_numpy()[:50]) ** 2
    assert model.metrics["valid"]["l2"] == pytest.approx(squares.mean(), 1e-5)


def test_every_trial_keeps_within_the_space_and_half_are_sampled(tmp_path):
    space = {"num_leaves": (2, 9), "lambda_l1": {"low": 0.01, "high": 5}, "max_depth": [2, 3, 4]}
    stage, bins = tm.Tune(trials=12, max_trees=12, space=space), bins_of(frame())
    model = stage.run(bins)
    trials = model.trials.to_pydict()
    assert set(trials["num_leaves"]) <= set(range(2, 10)) and set(trials["max_depth"]) <= {2, 3, 4}
    assert len(set(trials["lambda_l1"][6:])) == 6 and 0.01 <= min(trials["lambda_l1"]) < 5
    assert stage.run(bins).trials == model.trials == pickle.loads(pickle.dumps(model)).trials
    pipeline = tm.Pipeline(tm.Read(tmp_path, label="y"), stage)
    pipeline.to_yaml(tmp_path / "job.yaml")
    assert tm.Pipeline.from_yaml(tmp_path / "job.yaml") == pipeline


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": {"num_leafs": [2, 9]}}, "Did you mean 'num_leaves'"),
        ({"space": {"num_leaves": [1, 9]}}, "in space, num_leaves is 1"),
        ({"space": {"num_leaves": [9, 2]}}, "low below high"),
        ({"space": {"num_leaves": [2, 9]}, "num_leaves": 4}, "both given and in space"),
        ({"space": {"objective": ["huber", "poisson"]}}, "trials must agree"),
        ({"callbacks": print}, "give them to Train"),
        ({"objective": max}, "need a metric"),
        ({"timeout": 60}, "Use trials"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Tune(**settings)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        ("binary", {"trials": 6, "max_trees": 3}),
        *(
            pytest.param(objective, {"trials": 16, "max_trees": 300}, marks=pytest.mark.hardware)
            for objective in OBJECTIVES
        ),
    ],
)
def test_the_gpu_equals_the_cpu(objective, settings):
    bins = bins_of(frame(objective, 40 + 10 * settings["max_trees"]), tm.Split(folds=2))
    on_gpu, on_cpu = (
        tm.Tune(objective=objective, **settings).run(bins, device=d) for d in ("cuda", "cpu")
    )
    assert_same_cv(on_gpu, on_cpu)
    assert on_gpu.trials == on_cpu.trials


@pytest.mark.parametrize("objective", ["multiclass", "lambdarank"])
@pytest.mark.parametrize("few_cells", [0, 10**6])
def test_workers_change_nothing(objective, few_cells, monkeypatch):
    monkeypatch.setattr(preparation, "_FEW_CELLS", few_cells)
    stages = read(frame(objective)), BIN, tm.Tune(objective=objective, **TINY)
    expected = tm.Pipeline(*stages).run(device="cpu")

    def run(collective):
        return run_stages(
            stages, tm.Context(collective=collective, requested_device="cpu", threads=1)
        )

    for model in on_workers(3, run):
        assert_same_cv(model, expected)
        assert model.trials == expected.trials


def test_a_checkpoint_of_any_phase_resumes_to_the_same_model():
    stage, bins = tm.Tune(trials=2, max_trees=90, num_leaves=4), bins_of(frame(), tm.Split(folds=2))
    expected, states = with_saves(stage, bins)
    for state in (*states[:: len(states) // 4], states[-1]):
        model, later = with_saves(stage, bins, state)
        assert_same_cv(model, expected)
        assert len(later) < len(states)
    assert len(later) <= 1
