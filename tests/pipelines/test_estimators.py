import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_regressors_train,
    parametrize_with_checks,
)

import treemill as tm
from tests.train.tables import table
from treemill.device import Device, to_host

SMALL = {"num_iterations": 12, "learning_rate": 0.3, "min_data_in_leaf": 2, "device": "cpu"}
COUNTED = "bins and min_data_in_leaf count rows, whatever their weights"
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": COUNTED,
    "check_sample_weight_equivalence_on_sparse_data": COUNTED,
    "check_regressors_train": "it sets alpha, which Train refuses if the objective does not use it",
}


def by_stages(read, bins=255, **settings):
    return tm.Train(**settings).run(tm.Bin(max_bin=bins).run(read.run(), device="cpu"))


@parametrize_with_checks(
    [tm.TreemillRegressor(**SMALL), tm.TreemillClassifier(**SMALL)],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
    xfail_strict=True,
)
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_the_regressor_passes_the_training_check_if_alpha_is_left_alone():
    class WithoutAlpha(tm.TreemillRegressor):
        alpha = property(lambda self: tm.Train().alpha, lambda self, value: None)

    check_regressors_train("TreemillRegressor", WithoutAlpha(**SMALL))


@pytest.mark.parametrize("kind", ["TreemillRegressor", "TreemillClassifier"])
def test_column_names_are_checked_as_scikit_learn_does(kind):
    check_dataframe_column_names_consistency(kind, getattr(tm, kind)(**SMALL))


def test_the_regressor_trains_the_model_that_the_stages_do(device):
    rows, weight = table(outputs=2, categories=(9,)), np.arange(600) % 3
    settings = {"num_iterations": 5, "num_leaves": 7, "seed": 4, "bagging_fraction": 0.8}
    x, y = Device(device).put(rows.x), Device(device).put(rows.y)
    estimator = tm.TreemillRegressor(max_bin=20, categorical=[5], device=device, **settings)
    predictions = estimator.fit(x, y, weight.tolist()).predict(x)
    read = tm.Read(rows.x, label=rows.y, weight=weight, categorical=[5])
    model = by_stages(read, 20, **settings)
    assert estimator.model_.fingerprint == model.fingerprint
    assert type(predictions) is type(x)
    np.testing.assert_array_equal(to_host(predictions), model.predict(rows.x))


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_frames_keep_their_names_and_text(library):
    module = pytest.importorskip(library)
    make = pa.table if library == "pyarrow" else module.DataFrame
    frame = make({"fruit": ["pear", "fig", "plum", None] * 30, "noise": [0.5] * 120})
    labels = ["b", "a", "c", "a"] * 30
    classifier = tm.TreemillClassifier(**SMALL).fit(frame, labels)
    assert classifier.predict(frame).tolist() == labels
    assert classifier.model_.classes == tuple(classifier.classes_) == ("a", "b", "c")
    assert classifier.model_.schema.names == ["fruit", "noise"]
    assert classifier.feature_importances_.tolist() == [1, 0]
    assert pickle.loads(pickle.dumps(classifier)).score(frame, labels) == 1


@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_a_frame_and_a_matrix_stand_in_for_each_other():
    rows = table()
    frame = pd.DataFrame(rows.x, columns=list("abcde"))
    for fitted, other in ((frame, rows.x), (rows.x, frame), (pd.DataFrame(rows.x), rows.x)):
        regressor = tm.TreemillRegressor(**SMALL).fit(fitted, rows.y)
        np.testing.assert_array_equal(regressor.predict(other), regressor.predict(fitted))


@pytest.mark.parametrize("objective", ["binary", "multiclass"])
def test_two_classes_give_two_probabilities_and_one_score(objective, device):
    rows = table("binary")
    x, labels = Device(device).put(rows.x), np.where(rows.y > 0, -7, 3)
    classifier = tm.TreemillClassifier(**SMALL | {"objective": objective, "device": device})
    chances = to_host(classifier.fit(x, labels).predict_proba(x))
    odds = np.log(chances[:, 1] / chances[:, 0])
    np.testing.assert_allclose(to_host(classifier.decision_function(x)), odds, atol=1e-3)
    assert classifier.classes_.tolist() == [-7, 3]
    assert classifier.score(x, labels) > 0.9


def test_a_grid_search_over_a_pipeline_picks_the_better_setting():
    rows = table("binary")
    pipeline = make_pipeline(StandardScaler(), tm.TreemillClassifier(**SMALL))
    grid = {"treemillclassifier__min_data_in_leaf": np.array([1000, 10])}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc").fit(rows.x, rows.y)
    assert search.best_estimator_[-1].model_.parameters["min_data_in_leaf"] == 10
    assert search.best_score_ > 0.8


def test_early_stopping_takes_a_set_or_a_fraction():
    rows = table("multiclass")
    train, valid = rows[:400], rows[400:]
    settings = {"early_stopping_round": 2, "learning_rate": 0.5}
    given = tm.TreemillClassifier(**settings).fit(train.x, train.y, X_val=valid.x, y_val=valid.y)
    drawn = tm.TreemillClassifier(validation_fraction=0.3, **settings).fit(train.x, train.y)
    for estimator, held_out in ((given, tm.Read(valid.x, label=valid.y)), (drawn, 0.3)):
        read = tm.Read(train.x, label=train.y, valid=held_out)
        model = by_stages(read, objective="multiclass", **settings)
        assert estimator.model_.history == model.history
        assert estimator.model_.rounds < 100
    with pytest.raises(ValueError, match="X_val and y_val"):
        given.fit(train.x, train.y, X_val=valid.x)


@pytest.mark.parametrize("categorical", [0, ["a"], pd.Index(["a"]), np.array([0])], ids=repr)
def test_categorical_takes_what_read_does(categorical):
    frame = pd.DataFrame({"a": [1, 2, 3] * 4, "b": np.arange(12.0)})
    estimator = tm.TreemillRegressor(categorical=categorical, **SMALL).fit(frame, np.arange(12))
    assert [feature.kind for feature in estimator.model_.schema.features] == ["category", "number"]


def test_the_ranker_takes_query_ids():
    rows = table("lambdarank")
    ids = np.char.add("q", rows.query.astype(str))
    valid = {"X_val": rows.x, "y_val": rows.y, "query_val": ids}
    ranker = tm.TreemillRanker(num_iterations=8).fit(rows.x, rows.y, query=ids, **valid)
    read = tm.Read(rows.x, label=rows.y, query=ids)
    model = by_stages(read, objective="lambdarank", num_iterations=8)
    np.testing.assert_array_equal(ranker.predict(rows.x), model.predict(rows.x))
    assert ranker.model_.metrics["valid"]["ndcg@5"] > 0.7


def test_training_goes_on_from_a_model():
    rows = table()
    first = tm.TreemillRegressor(num_iterations=3, max_bin=30).fit(rows.x, rows.y)
    more = tm.TreemillRegressor(num_iterations=2, init_model=first.model_).fit(rows.x, rows.y)
    whole = first.set_params(num_iterations=5).fit(rows.x, rows.y)
    assert more.model_.fingerprint == whole.model_.fingerprint


def test_mistakes_are_named():
    rows = table("binary")
    with pytest.raises(tm.ConfigError, match="num_iterations"):
        tm.TreemillRegressor(num_iterasions=5)
    with pytest.raises(ValueError, match=r"'tags'.*drop the column from X"):
        tm.TreemillRegressor().fit(pa.table({"tags": [[[1]], [[2]]]}), [0.0, 1.0])
    for settings in ({"num_leaves": 1}, {"objective": "poisson"}):
        with pytest.raises(ValueError, match=next(iter(settings))) as caught:
            tm.TreemillClassifier(**settings).fit(rows.x, rows.y)
        assert isinstance(caught.value, tm.TreemillError)


def test_scikit_learn_is_optional():
    script = "import sys; sys.modules['sklearn'] = None; import treemill; treemill.TreemillRanker"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "TreemillRanker needs scikit-learn" in result.stderr.splitlines()[-1]


def test_the_tuned_estimators_search_what_is_left_at_none():
    from sklearn.base import clone

    x = np.random.default_rng(0).standard_normal((200, 3))
    y = np.where(x[:, 0] > 0, "yes", "no")
    fitted = clone(tm.TreemillTunedClassifier(trials=3, max_trees=30, num_leaves=4)).fit(x, y)
    trials = fitted.model_.trials.to_pydict()
    assert set(trials["num_leaves"]) == {4} and len(set(trials["min_data_in_leaf"])) == 3
    assert fitted.score(x, y) > 0.95
    small = {"trials": 1, "max_trees": 60}
    assert tm.TreemillTunedRegressor(**small).fit(x, x[:, 1]).score(x, x[:, 1]) > 0.5
    ranker = tm.TreemillTunedRanker(**small).fit(x, 1 * (y == "yes"), query=np.arange(200) // 10)
    assert ranker.model_.metrics["cv"]["ndcg@10"] > 0.9
