import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

import treemill as tm
from tests.train.model.importing.peers import (
    CITIES,
    assert_close,
    fit_xgboost,
    frame,
    labels,
    loaded,
    matrix,
    signal,
)

ROWS, NEW = frame(), frame(300, seed=1)
CLASSES = {"objective": "multi:softprob", "num_class": 3}
VECTORS = {"multi_strategy": "multi_output_tree"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture(scope="module")
def booster():
    return fit_xgboost(ROWS, labels("classes", ROWS), **CLASSES)


@pytest.mark.parametrize(
    ("kind", "settings", "objective"),
    [
        ("real", {}, "regression"),
        ("real", {"objective": "reg:absoluteerror"}, "regression_l1"),
        ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}, "custom"),
        ("real", {"booster": "dart", "rate_drop": 0.5}, "regression"),
        ("real", {"gamma": 1e9}, "regression"),
        ("positive", {"objective": "count:poisson"}, "poisson"),
        ("positive", {"objective": "reg:tweedie"}, "tweedie"),
        ("positive", {"objective": "survival:cox"}, "custom"),
        ("binary", {"objective": "binary:logistic", "base_score": 0.2}, "binary"),
        ("binary", {"objective": "binary:logitraw"}, "custom"),
        ("classes", CLASSES, "multiclass"),
        ("classes", {**CLASSES, "num_parallel_tree": 2, "subsample": 0.7}, "multiclass"),
        ("classes", {"objective": "rank:ndcg", "dataset": {"group": [20] * 30}}, "lambdarank"),
        ("targets", {}, "regression"),
        ("labels", {"objective": "binary:logistic"}, "binary"),
    ],
)
def test_every_kind_of_model_predicts_as_in_xgboost(kind, settings, objective, path):
    booster = fit_xgboost(ROWS, labels(kind, ROWS), **settings)
    model = loaded(booster, path)
    assert (model.objective, model.schema.names) == (objective, list(ROWS))
    assert_close(model.predict(NEW[NEW.columns[::-1]]), booster.predict(matrix(NEW)))
    assert loaded(booster, path.with_suffix(".ubj")).fingerprint == model.fingerprint


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("targets", VECTORS),
        ("classes", CLASSES | VECTORS),
        ("real", {"tree_method": "exact", "gamma": 5}),  # Pruning leaves nodes behind.
    ],
)
def test_a_matrix_s_model_takes_values_at_its_thresholds_the_same_way(kind, settings, path):
    x = ROWS[["x", "price", "count", "gap"]].to_numpy("f4")
    booster = fit_xgboost(x, labels(kind, ROWS), **settings)
    rows = np.concatenate([x, np.where(x == 0, 0, np.nextafter(x, -np.inf))])
    assert_close(loaded(booster, path).predict(rows), booster.predict(matrix(rows)))


@pytest.mark.parametrize("names", [None, ["x", "price", "count"]])
def test_a_sparse_matrix_gets_a_warning_whose_advice_gives_xgboost_s_scores(names, path, tmp_path):
    x = np.maximum(ROWS[["x", "price", "count"]].to_numpy("f4"), 0)
    rows, y = sparse.csr_matrix(x), labels("real", ROWS)
    given = xgboost.DMatrix(rows, y, feature_names=names)
    booster = xgboost.train({"nthread": 1}, given, 5)
    model, score = loaded(booster, path), tm.Score(rows, tmp_path / "scores")
    for use in (model.predict, partial(model.evaluate, label=y), lambda _: score.run(model)):
        with pytest.warns(tm.TreemillWarning, match="absent entries"):
            use(rows)
    assert_close(model.predict(np.where(x == 0, np.nan, x)), booster.predict(given))


def test_a_code_that_no_split_lists_is_not_taken_for_missing(path):
    x, types = np.resize([0, 1, 2, np.nan], (400, 1)), {"feature_types": ["c"]}
    booster = fit_xgboost(x, np.resize([1, 0, 0, 1], 400), 1, dataset=types)
    model = loaded(booster, path)
    assert_close(model.predict(x), booster.predict(matrix(x, **types)))
    assert model.predict(x[2:3]) != model.predict(x[3:4])


def test_it_explains_and_exports(booster, path, tmp_path):
    model = loaded(booster, path)
    assert (model.classes, model.schema.features[2].categories) == ((0, 1, 2), tuple(CITIES))
    assert_close(model.explain(NEW), booster.predict(matrix(NEW), pred_contribs=True))
    bundle = tm.Export(tmp_path / "out", formats=["lightgbm", "treelite"]).run(model)
    assert sum(check.rows > 0 for check in bundle.checks) >= 3
    assert tm.load(tmp_path / "out").fingerprint == model.fingerprint


def test_early_stopping_counts_where_it_does_in_xgboost(path):
    y, noise = signal(ROWS), signal(NEW) * 0.4
    regressor = xgboost.XGBRegressor(early_stopping_rounds=3, enable_categorical=True, n_jobs=1)
    regressor.fit(ROWS, y, eval_set=[(NEW, noise)], verbose=False)
    assert_close(loaded(regressor, path).predict(NEW), regressor.predict(NEW))
    best = regressor.best_iteration + 1
    with pytest.warns(tm.TreemillWarning, match=rf"first_rounds\({best}\)"):
        whole = loaded(regressor.get_booster(), path)
    assert_close(whole.predict(NEW), regressor.get_booster().predict(matrix(NEW)))


def test_text_that_xgboost_garbles_is_asked_for(path):
    rows = pd.DataFrame({"city": pd.Categorical(["München", "Paris"] * 50)})
    booster = fit_xgboost(rows, [0, 1] * 50)
    with pytest.raises(tm.DataError, match=r"'city'.*not ASCII.*categories="):
        loaded(booster, path)
    model = tm.load(path, categories={"city": rows["city"].cat.categories})
    assert_close(model.predict(rows), booster.predict(matrix(rows)))


def test_an_older_file_says_that_it_takes_codes(booster, path):
    document = json.loads(booster.save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    document["learner"]["learner_model_param"]["base_score"] = "5E-1"
    path.write_text(json.dumps(document | {"version": [2, 1, 0]}))
    theirs = xgboost.Booster(model_file=path).predict(matrix(NEW))
    with pytest.warns(tm.TreemillWarning, match="city.*shop.*codes"):
        by_codes = tm.load(path)
    codes = {name: NEW[name].cat.codes.replace(-1, np.nan) for name in ("city", "shop")}
    assert_close(by_codes.predict(NEW.assign(**codes)), theirs)
    values = {name: NEW[name].cat.categories for name in codes}
    assert_close(tm.load(path, categories=values).predict(NEW), theirs)


@pytest.mark.parametrize("settings", [{"booster": "gblinear"}, {"objective": "binary:hinge"}])
@pytest.mark.filterwarnings("ignore:(?s).*are not used")
def test_what_we_cannot_hold_is_refused_by_name(settings, path):
    booster = fit_xgboost(ROWS[["price"]], labels("binary", ROWS), **settings)
    with pytest.raises(tm.DataError, match=next(iter(settings.values()))):
        loaded(booster, path)


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_a_truncated_file_is_refused(form, booster, path):
    whole = booster.save_raw(form)
    for length in (40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(tm.DataError, match="cannot be read"):
            tm.load(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("left_children", 0), ("right_children", 1), ("split_indices", 7), ("categories_sizes", 999)],
)
def test_a_damaged_tree_is_refused(key, value, booster, path):
    document = json.loads(booster.save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][key][0] = value
    path.write_text(json.dumps(document))
    with pytest.raises(tm.DataError, match="cannot be read"):
        tm.load(path)
