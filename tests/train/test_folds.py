"""Train on folds: each is a true subset of the rows, wherever and however it is grown."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.ingest.engine import on_workers
from tests.train.boosting.test_loop import with_saves
from tests.train.frames import BIN, assert_same_cv, bins_of, frame, read, run_stages
from treemill.train.boosting import loop

pytestmark = pytest.mark.filterwarnings(
    "ignore:No tree has a split", "ignore:No metric is computed"
)
SMALL = {"num_iterations": 3, "num_leaves": 5, "min_data_in_leaf": 5, "bagging_fraction": 0.8}
STOPPING = tm.Train(
    num_iterations=200,
    early_stopping_round=4,
    learning_rate=0.4,
    num_leaves=6,
    category_statistics=True,
)
CASES = {
    "regression": {"category_statistics": "pairs", "path_smooth": 5},
    "binary": {"metric": ["auc", "binary_logloss"], "extra_trees": True},
    "multiclass": {"category_statistics": True},
    "quantile": {"feature_fraction": 0.5},
    "lambdarank": {"category_statistics": True, "metric": "ndcg@3"},
}


@pytest.mark.parametrize("objective", CASES)
def test_a_fold_equals_the_model_of_its_rows_alone(device, objective):
    rows = frame(objective)
    bins = bins_of(rows, tm.Split(folds=3))
    stage = tm.Train(objective=objective, **SMALL, **CASES[objective])
    model = stage.run(bins, device=device)
    for fold in range(3):
        held = model.cv.folds == fold
        alone = stage.run(bins.take(~held, valid=held), device="cpu")
        np.testing.assert_array_equal(model.cv.predictions[held], alone.predict(rows.filter(held)))
        assert {name: own[fold] for name, own in model.cv.metrics.items()} == alone.metrics["valid"]
    assert model.fingerprint == stage.run(bins_of(rows), device="cpu").fingerprint


def test_early_stopping_follows_the_folds_mean_and_the_model_is_refitted(device):
    rows = frame()
    bins = bins_of(rows, tm.Split(folds=3), valid={"test": rows})
    model = STOPPING.run(bins, device=device)
    curve = model.history["cv"]["l2"]
    assert 1 < model.rounds == np.argmin(curve) + 1 == len(curve) - 4
    plain = STOPPING.model_copy(update={"early_stopping_round": None, "num_iterations": len(curve)})
    curves = [plain.run(bins.fold(k), device="cpu").history["valid"]["l2"] for k in range(3)]
    np.testing.assert_allclose(curve, np.mean(curves, axis=0), rtol=1e-14)
    assert list(model.cv.metrics["l2"]) == [own[model.rounds - 1] for own in curves]
    whole = plain.run(bins_of(rows), device="cpu").first_rounds(model.rounds)
    assert (model.fingerprint, list(model.metrics)) == (whole.fingerprint, ["cv", "test"])
    squares = (model.cv.predictions - rows["y"].to_numpy()) ** 2
    assert squares[model.cv.folds == 1].mean() == pytest.approx(model.cv.metrics["l2"][1], 1e-5)


def test_later_labels_change_no_earlier_fold():
    rows = frame().append_column("day", pa.array(np.arange(400) % 40))
    split, stage = tm.Split(folds=3, time="day", gap=1), tm.Train(**SMALL, **CASES["regression"])
    late = rows["day"].to_numpy() >= 20
    changed = rows.set_column(7, "y", pa.array(np.where(late, 99, rows["y"].to_numpy())))
    before, after = (stage.run(bins_of(own, split)).cv for own in (rows, changed))
    assert before.metrics["l2"][0] == after.metrics["l2"][0]
    # The second fold is judged on changed rows, but has trained on none.
    early = before.folds <= 1
    np.testing.assert_array_equal(before.predictions[early], after.predictions[early])
    assert (before.predictions[~early] != after.predictions[~early]).all()
    assert np.isnan(before.predictions[before.folds < 0]).all() and (before.folds < 0).sum() == 100


def test_a_fold_that_lacks_a_class_still_scores_all_classes():
    rows = pa.table({"x": np.arange(90), "y": ["a", "b"] * 44 + ["c", "c"]})
    cv = (
        tm.Train(objective="multiclass", **SMALL).run(bins_of(rows, tm.Split(folds=2, time="x"))).cv
    )
    assert cv.predictions.shape == (90, 3) and cv.predictions[-1, 2] < 1e-6


def test_a_callback_sees_the_final_model_and_cuts_the_folds_too():
    bins = bins_of(frame(), tm.Split(folds=2))
    stopped = tm.Train(num_iterations=9, callbacks=lambda round: round.number == 2).run(bins)
    short = tm.Train(num_iterations=3).run(bins)
    assert (stopped.fingerprint, stopped.metrics) == (short.fingerprint, short.metrics)
    np.testing.assert_equal(vars(stopped.cv), vars(short.cv))


@pytest.mark.parametrize("objective", ["binary", "lambdarank"])
def test_workers_change_nothing(device, objective):
    stage = tm.Train(
        objective=objective, **SMALL, early_stopping_round=1, category_statistics="pairs"
    )
    stages = read(frame(objective)), tm.Split(folds=2), BIN, stage
    expected = tm.Pipeline(*stages).run(device="cpu")

    def run(collective):
        return run_stages(
            stages, tm.Context(collective=collective, requested_device=device, threads=1)
        )

    for model in on_workers(3, run):
        assert_same_cv(model, expected)


def test_folds_that_must_take_turns_in_memory_give_the_same_model(monkeypatch):
    bins, opened = bins_of(frame(), tm.Split(folds=3)), []
    expected = STOPPING.run(bins, device="cpu")
    monkeypatch.setattr("treemill.train.crossing.plan.free_bytes", lambda device: 1)
    monkeypatch.setattr(loop, "_LEAST_TURN", 2)
    real = loop.SideBySide
    monkeypatch.setattr(
        loop, "SideBySide", lambda own, at: opened.append(len(own)) or real(own, at)
    )
    assert_same_cv(STOPPING.run(bins, device="cpu"), expected)
    assert len(opened) > 6 and max(opened) == 1


def test_every_checkpoint_resumes_to_the_same_folds():
    bins = bins_of(frame(), tm.Split(folds=2))
    expected, states = with_saves(STOPPING, bins)
    assert len(states) > 10
    for state in states[::3]:
        model, later = with_saves(STOPPING, bins, state)
        assert_same_cv(model, expected)
        assert len(later) < len(states)


def test_the_folds_are_stored_with_the_model_but_no_row_is_exported(tmp_path):
    model = STOPPING.run(bins_of(frame(), tm.Split(folds=2)))
    assert_same_cv(pickle.loads(pickle.dumps(model)), model)
    tm.Export(tmp_path / "out", formats=[]).run(model)
    exported = tm.load(tmp_path / "out").cv
    assert exported.predictions is None and list(exported.metrics["l2"]) == list(
        model.cv.metrics["l2"]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("objective", ["regression", "multiclass"])
def test_more_folds_than_one_launch_takes(objective):
    bins = bins_of(frame(objective, 150), tm.Split(folds=34 if objective == "regression" else 12))
    stage = tm.Train(objective=objective, num_iterations=1, num_leaves=3)
    assert_same_cv(stage.run(bins, device="cuda"), stage.run(bins, device="cpu"))
