"""Models that Train really grew, from tables with names, text and nulls, in every engine."""

from importlib.util import find_spec

import lightgbm
import numpy as np
import pandas as pd
import pytest
import treelite

import treemill as tm
from tests.train.tables import table
from treemill.device import to_host

NAMES = ["a b", "größe [cm]", 'say "x", y', "d", "e", "few", "many"]
RUNS = {
    "regression": ("regression", 1, {}),
    "quantile": ("regression", 1, {"objective": "quantile"}),
    "tweedie": ("tweedie", 1, {}),
    "binary": ("binary", 1, {"bagging_fraction": 0.6}),
    "multiclass": ("multiclass", 1, {}),
    "multiclass-vector": ("multiclass", 1, {"multi_strategy": "multi_output_tree"}),
    "targets": ("regression", 3, {"multi_strategy": "one_output_per_tree"}),
    "targets-vector": ("regression", 3, {}),
    "labels": ("binary", 3, {}),
    "ranking": ("lambdarank", 1, {}),
    "no-splits": ("regression", 1, {"min_data_in_leaf": 10_000}),
}


def frame_of(rows):
    frame = pd.DataFrame(rows.x, columns=NAMES)
    frame["many"] = frame["many"].map("kind {:.0f}".format, na_action="ignore")
    frame.loc[::9, "e"], frame.loc[1::9, "e"] = np.inf, -np.inf
    frame.loc[::2, "d"] *= 1e-37
    return frame


def train_on(frame, rows, valid=None, **settings):
    read = tm.Read(frame, label=rows.y, query=rows.query, categorical=["few"], valid=valid)
    return tm.Train(**settings).run(tm.Bin().run(read.run(), device="cpu"))


def scores_of_every_file(folder, matrix, device="cpu"):
    yield lightgbm.Booster(model_file=folder / "model.txt").predict(matrix)
    for name in ("checkpoint.tl", "triton/model/1/checkpoint.tl"):
        yield treelite.gtil.predict(treelite.Model.deserialize(folder / name), matrix)
    if find_spec("nvforest"):
        fil = tm.to_fil(tm.load(folder), device=device)
        yield to_host(getattr(fil, "predict_proba", fil.predict)(matrix))


@pytest.mark.parametrize("run", RUNS)
def test_every_file_scores_the_training_rows_as_predict_does(run, tmp_path, device):
    objective, outputs, changes = RUNS[run]
    rows = table(objective, outputs=outputs, categories=(3, 40))
    frame = frame_of(rows)
    settings = {"objective": objective, "num_iterations": 6, "min_data_in_leaf": 3}
    model = train_on(frame, rows, min_data_per_group=5, **settings | changes)
    assert model.forest.is_categorical.any() == (run != "no-splits")
    export = tm.Export(tmp_path / "out", formats=["lightgbm", "treelite", "triton"])
    folder, expected = export.run(model, device=device).path, model.predict(frame, device=device)
    for scores in scores_of_every_file(folder, model.encode(frame), device):
        np.testing.assert_allclose(scores.reshape(expected.shape), expected, rtol=1e-5, atol=1e-5)


def test_lightgbm_sends_as_many_rows_to_each_leaf_as_training_did():
    rows = table(categories=(3, 40))
    frame = frame_of(rows)
    model = train_on(frame, rows, num_iterations=10, min_data_in_leaf=1, num_leaves=100)
    booster = lightgbm.Booster(model_str=tm.to_lightgbm(model))
    leaves = booster.predict(model.encode(frame), pred_leaf=True)
    counts = np.concatenate([np.bincount(tree) for tree in leaves.T])
    np.testing.assert_array_equal(counts, model.forest.count[model.forest.is_leaf])


def test_a_learned_split_of_missing_from_present_is_the_same_in_every_file(tmp_path, device):
    x = np.tile(np.float32([np.nan, -1, 0, 1]), 50)[:, None]
    train = tm.Train(num_iterations=1, learning_rate=1, num_leaves=2)
    model = tm.Pipeline(tm.Read(x, label=np.isnan(x[:, 0])), tm.Bin(), train).run(device=device)
    export = tm.Export(tmp_path / "out", formats=["lightgbm", "treelite", "triton"])
    folder = export.run(model, device=device).path
    rows = np.float32([[np.nan], [-np.inf], [-1e38], [0], [1e38], [np.inf]])
    ours = [each.predict(rows, device=device) for each in (model, tm.load(folder))]
    for scores in (*ours, *scores_of_every_file(folder, rows, device)):
        np.testing.assert_allclose(scores.ravel(), [1, 0, 0, 0, 0, 0], atol=1e-6)


def test_every_export_holds_the_rounds_that_early_stopping_kept(tmp_path):
    rows, errors = table(categories=(3, 40)), iter(abs(np.arange(1.0, 99) - 6))
    frame = frame_of(rows)

    def best_at_six(scores, data):
        return next(errors)

    model = train_on(frame, rows, valid=0.2, metric=best_at_six, early_stopping_round=10)
    assert len(model.history["valid"]["best_at_six"]) == 16
    folder = tm.Export(tmp_path / "out").run(model).path
    assert tm.load(folder).rounds == 6
    assert lightgbm.Booster(model_file=folder / "model.txt").current_iteration() == 6
    six_rounds = train_on(frame, rows, valid=0.2, num_iterations=6).predict(frame)
    for scores in scores_of_every_file(folder, model.encode(frame)):
        np.testing.assert_allclose(scores.ravel(), six_rounds, rtol=1e-5, atol=1e-5)
