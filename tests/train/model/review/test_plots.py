import pickle

import numpy as np
import pytest
from sklearn import metrics

import treemill as tm
from tests.train.frames import BIN, frame, read
from treemill.train.model.review.effects import effects_of


def trained(rows, *stages, valid=None, **settings):
    train = tm.Train(num_iterations=8, num_leaves=6, **settings)
    return tm.Pipeline(read(rows, valid=valid), *stages, BIN, train).run(device="cpu")


def test_roc_and_calibration_are_those_of_the_best_round():
    rows = frame("binary", 900)
    model = trained(
        rows[:300], valid=rows[300:], objective="binary", learning_rate=2, early_stopping_round=2
    )
    assert model.rounds < len(model.history["valid"]["binary_logloss"])
    (roc,), (calibration,) = (plot.series for plot in model.profile.facts.plots)
    y, chances = rows["y"][300:].to_numpy(), model.predict(rows[300:])
    points = np.round(metrics.roc_curve(y, chances, drop_intermediate=False)[:2], 4).T.tolist()
    assert all(point in points for point in np.round([roc.x, roc.y], 4).T.tolist())
    assert (roc.x[0], roc.y[0], roc.x[-1], roc.y[-1]) == (0, 0, 1, 1)
    assert sorted(calibration.x) == list(calibration.x) and calibration.y[0] < calibration.y[-1]
    assert tm.Evaluate(rows[300:]).run(model).evaluation.review.plots == model.profile.facts.plots
    assert not model.first_rounds(model.rounds - 1).profile.facts.plots


def test_residuals_show_a_bias_and_folds_are_plotted_out_of_fold():
    rows = frame(rows=600)
    model = trained(rows, tm.Split(folds=3))
    (errors,), left = model.profile.facts.plots[1].series, rows["y"] - model.cv.predictions
    assert (model.profile.facts.plotted, sum(errors.y)) == ("cv", pytest.approx(0.98, abs=0.01))
    assert np.average(errors.x, weights=errors.y) == pytest.approx(np.mean(left), abs=0.05)
    judged = tm.Evaluate(rows, label=model.predict(rows) + 5).run(model)
    (residuals,) = judged.evaluation.review.plots[0].series
    np.testing.assert_allclose([residuals.low, residuals.y, residuals.high], 5, 1e-5)


def test_a_ranker_lies_between_the_best_order_and_a_random_one():
    rows = frame("lambdarank", 900)
    model = trained(rows, valid=0.4, objective="lambdarank")
    ours, best, random = (own.y[0] for own in model.profile.facts.plots[0].series)
    assert random < ours <= best


def test_class_shares_and_row_counts_are_exact():
    rows = frame("multiclass", 500, 3)
    facts = trained(rows[:300], valid=rows[300:], objective="multiclass").profile.facts
    for own, part in ((facts.train, rows[:300]), (facts.valid["valid"], rows[300:])):
        assert own.rows == len(part)
        assert own.label_means == pytest.approx(
            np.bincount(part["y"].to_numpy().astype(int)) / len(part)
        )


def test_the_shap_summary_is_that_of_explain_even_from_bins():
    rows = frame(rows=700)
    model = trained(rows[:400], valid=rows[400:], category_statistics="pairs")
    values = model.explain(rows[400:])[:, :-1]
    effects = effects_of(model, model.profile.sample)
    sizes = dict(zip(model.schema.names, np.abs(values).mean(0).tolist(), strict=True))
    assert effects.sizes == pytest.approx(
        {name: size for name, size in sizes.items() if size}, 1e-5
    )
    assert tm.Evaluate(rows[400:]).run(model).evaluation.review.effects.sizes == effects.sizes
    for effect in effects.leading:
        assert all(share * 300 > 4.99 for _, share, _ in effect.groups)
    kinds = next(own for own in effects.leading if own.feature == "kind")
    name, share, mean = kinds.groups[0]
    own = np.array(rows["kind"][400:].to_pylist()) == name
    assert (share, mean) == pytest.approx((own.mean(), values[own, -1].mean()), 1e-5)


def test_only_the_cache_keeps_the_sample(tmp_path):
    frame().to_pandas().to_parquet(tmp_path / "rows.parquet")
    pipeline = tm.Pipeline(tm.Read(tmp_path / "rows.parquet", label="y"), tm.Bin(), tm.Train())
    model, cached = (pipeline.run(cache=tmp_path / "cache") for _ in range(2))
    np.testing.assert_array_equal(cached.profile.sample, model.profile.sample)
    model.save(tmp_path / "model")
    tm.Export(tmp_path / "out", formats=[]).run(model)
    for own in (
        pickle.loads(pickle.dumps(model)),
        *map(tm.load, (tmp_path / "model", tmp_path / "out")),
    ):
        assert own.profile.sample is None and own.profile.facts == model.profile.facts
