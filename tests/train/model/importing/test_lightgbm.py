import pickle
import re

import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

import treemill as tm
from tests.train.model.importing.peers import (
    CITIES,
    assert_close,
    fit_lightgbm,
    frame,
    labels,
    loaded,
    signal,
)

ROWS, NEW = frame(), frame(300, seed=1)
FOREST = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.txt"


@pytest.fixture(scope="module")
def booster():
    return fit_lightgbm(ROWS, labels("binary", ROWS), objective="binary")


@pytest.mark.parametrize(
    ("kind", "settings", "objective"),
    [
        ("real", {"objective": "regression"}, "regression"),
        ("real", {"objective": "quantile", "alpha": 0.3}, "quantile"),
        ("real", {"objective": "fair"}, "custom"),
        ("real", {"objective": lambda p, d: (p - d.get_label(), np.ones_like(p))}, "custom"),
        ("real", {"boosting": "dart", "drop_rate": 0.5}, "regression"),
        ("real", {"use_missing": False}, "regression"),
        ("real", {"min_data_in_leaf": 1000}, "regression"),
        ("positive", {"objective": "tweedie"}, "tweedie"),
        ("binary", {"objective": "binary", "sigmoid": 0.4}, "binary"),
        ("binary", {"objective": "cross_entropy"}, "cross_entropy"),
        ("binary", {"objective": "binary", **FOREST}, "binary"),
        ("classes", {"objective": "multiclass", "num_class": 3}, "multiclass"),
        ("classes", {"objective": "multiclass", "num_class": 3, **FOREST}, "multiclass"),
        ("classes", {"objective": "multiclassova", "num_class": 3, "sigmoid": 2}, "binary"),
        ("classes", {"objective": "lambdarank", "dataset": {"group": [20] * 30}}, "lambdarank"),
    ],
)
def test_every_kind_of_model_predicts_as_in_lightgbm(kind, settings, objective, path):
    booster = fit_lightgbm(ROWS, labels(kind, ROWS), **settings)
    model = loaded(booster, path)
    assert (model.objective, model.schema.names) == (objective, list(ROWS))
    assert_close(model.predict(NEW[NEW.columns[::-1]]), booster.predict(NEW))


def test_unseen_categories_and_values_that_never_were_missing_go_lightgbm_s_way(booster, path):
    odd = NEW.assign(
        city=NEW["city"].cat.rename_categories({"Oslo": "Rome"}),
        shop=NEW["shop"].cat.rename_categories({10: 1}),
        price=NEW["price"].mask(NEW["flag"]),
        gap=NEW["gap"].mask(NEW["count"] == 1, np.inf).mask(NEW["count"] == 2, -np.inf),
    )
    model = loaded(booster, path)
    assert model.schema.features[2].categories == tuple(CITIES)
    assert_close(model.predict(odd), booster.predict(odd))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_halfway_between_the_training_values_take_the_same_branch(dtype, path):
    x = (np.arange(-100, 100, 2).repeat(5)[:, None] / 10).astype(dtype)
    booster = fit_lightgbm(x, np.sin(x[:, 0] * 9), num_leaves=100, min_data_in_bin=1)
    thresholds = np.array(re.findall("threshold=(.*)", booster.model_to_string())[0].split(), "f8")
    on_cuts = thresholds[np.abs(thresholds) > 1e-30].astype(dtype)[:, None]
    assert len(on_cuts) > 50
    rows = np.concatenate([x, on_cuts, *[np.nextafter(on_cuts, np.inf)] * (dtype == "f4")])
    assert_close(loaded(booster, path).predict(rows), booster.predict(rows))


def test_a_matrix_keeps_its_category_codes(path):
    codes = np.array([0, 3, 70_000, 5, 9, -1, np.nan])
    x = np.stack([np.resize(codes, 700), np.arange(700) % 11], axis=1)
    y = np.isin(x[:, 0], [0, 70_000]) + x[:, 1] / 9
    booster = fit_lightgbm(x, y, dataset={"categorical_feature": [0]})
    model, rows = loaded(booster, path), np.append(x, [[1, 0], [-7, 0], [1e6, 0]], axis=0)
    assert model.schema.names == ["f0", "f1"]
    assert_close(model.predict(rows), booster.predict(rows))


def test_ordered_categories_and_categorical_integers_find_their_lists(path):
    sizes = ["small", "medium", "large"]
    rows = ROWS.assign(count=ROWS["count"] + 2, constant=1.0)
    rows.insert(6, "size", pd.Categorical.from_codes(np.arange(600) % 3, sizes, ordered=True))
    y = signal(ROWS) + rows["size"].cat.codes
    booster = fit_lightgbm(rows, y, dataset={"categorical_feature": ["city", "count", "shop"]})
    model = loaded(booster, path)
    assert model.feature_importance("split")["size"] > 0
    assert_close(model.predict(rows.astype({"size": str})), booster.predict(rows))
    assert tm.Export(path.parent / "out", formats=["lightgbm"]).run(model).checks[0].rows


def test_a_list_that_two_features_could_own_is_asked_for(path):
    rows = ROWS[["flag"]].assign(grade=pd.Categorical(1 * (ROWS["x"] > 0) + 1, ordered=True))
    booster = fit_lightgbm(rows, signal(ROWS))
    with pytest.raises(tm.DataError, match=r"\[1, 2\] are those of 'flag'.*categories="):
        loaded(booster, path)
    model = tm.load(path, categories={"grade": rows["grade"].cat.categories})
    assert_close(model.predict(rows), booster.predict(rows))


def test_a_list_of_numbers_that_may_be_another_column_s_is_pointed_out(path):
    rows = pd.DataFrame({"id": np.arange(600) % 3, "year": np.arange(600) % 7 + 2020})
    rows["year"] = pd.Categorical(rows["year"], ordered=True)
    booster = fit_lightgbm(rows, np.arange(600) % 21, dataset={"categorical_feature": ["id"]})
    with pytest.warns(tm.TreemillWarning, match=r"\[2020, 2021.*ordered category"):
        loaded(booster, path)
    model = tm.load(path, categories={"year": rows["year"].cat.categories})
    assert_close(model.predict(rows), booster.predict(rows))


def test_names_restore_the_spaces_that_lightgbm_replaced(path):
    rows = ROWS.rename(columns={"price": "prix unité"})
    booster = fit_lightgbm(rows, signal(ROWS))
    assert loaded(booster, path).schema.names[1] == "prix_unité"
    assert_close(tm.load(path, names=rows.columns).predict(rows), booster.predict(rows))
    for hints in ({"names": ["x"]}, {"categories": {"town": []}}, {"categories": {"city": "ab"}}):
        with pytest.raises(tm.ConfigError, match=next(iter(hints))):
            tm.load(path, **hints)


def test_zero_as_missing_loads_where_a_threshold_can_say_it(path):
    x = np.resize([0, 1, 2, 3, np.nan], (500, 1))
    rising = fit_lightgbm(x, np.nan_to_num(x[:, 0]), 1, num_leaves=2, zero_as_missing=True)
    assert_close(loaded(rising, path).predict(x), rising.predict(x))
    with pytest.raises(tm.DataError, match=r"zero_as_missing.*'f0'"):
        loaded(fit_lightgbm(x, np.isin(x[:, 0], [1, 2]), zero_as_missing=True), path)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"linear_tree": True}, "linear leaves"),
        ({"reg_sqrt": True}, "reg_sqrt"),
        ({"objective": "cross_entropy_lambda"}, "cross_entropy_lambda"),
    ],
)
def test_what_we_cannot_hold_is_refused_by_name(settings, name, path):
    with pytest.raises(tm.DataError, match=name):
        loaded(fit_lightgbm(ROWS, labels("binary", ROWS), **settings), path)


def test_cuts_finer_than_float32_are_worth_a_warning(path):
    seconds = 1.7e9 + np.arange(600.0)[:, None]
    with pytest.warns(tm.TreemillWarning, match="f0.*float64"):
        loaded(fit_lightgbm(seconds, np.arange(600) // 50), path)


def test_it_explains_saves_exports_and_scores(booster, path, tmp_path):
    model = loaded(booster, path)
    assert_close(model.explain(NEW), booster.predict(NEW, pred_contrib=True))
    assert model.classes == (0, 1)
    gains = list(model.feature_importance().values())
    np.testing.assert_allclose(gains, booster.feature_importance("gain"), rtol=1e-4)
    bundle = tm.Export(tmp_path / "out").run(model)
    for again in (pickle.loads(pickle.dumps(model)), bundle.model, tm.load(tmp_path / "out")):
        assert again.fingerprint == model.fingerprint
    NEW.to_parquet(tmp_path / "rows.parquet")
    scores = tm.Score(tmp_path / "rows.parquet", tmp_path / "scores", model=path).run()
    assert_close(pq.read_table(scores)["prediction"], booster.predict(NEW))


def test_it_is_evaluated_and_serves_as_a_baseline(booster, path):
    rows, chances = NEW.assign(late=labels("binary", NEW)), booster.predict(NEW)
    loss = -np.log(np.where(rows["late"], chances, 1 - chances)).mean()
    judged = loaded(booster, path).evaluate(rows, label="late")
    assert judged["binary_logloss"] == pytest.approx(loss, rel=1e-5)
    data = tm.Bin().run(tm.Read(rows, label="late").run())
    weaker = tm.Train(objective="binary", num_iterations=1).run(data)
    with pytest.raises(tm.EvaluationError, match="baseline"):
        tm.Evaluate(rows, baseline=path, tolerance=0.01).run(weaker)


def test_training_goes_on_from_it(booster, path):
    model, y = loaded(booster, path), labels("binary", ROWS)
    data = tm.Bin(like=model).run(tm.Read(ROWS, label=y, valid=tm.Read(ROWS, label=y)).run())
    more = tm.Train(objective="binary", num_iterations=2, init_model=model).run(data)
    chances = more.predict(ROWS).astype(float)
    loss = -np.log(np.where(y, chances, 1 - chances)).mean()
    assert more.history["valid"]["binary_logloss"][-1] == pytest.approx(loss, rel=1e-5)
    assert more.rounds == 10


def test_our_own_export_comes_back(path):
    read = tm.Read(ROWS, label=labels("targets", ROWS))
    ours = tm.Train(num_iterations=5, min_data_per_group=5).run(tm.Bin().run(read.run()))
    path.write_text(tm.to_lightgbm(ours))
    np.testing.assert_array_equal(tm.load(path).predict(NEW), ours.predict(NEW))


def test_a_file_that_windows_saved_reads_the_same(booster, path):
    fingerprint = loaded(booster, path).fingerprint
    path.write_text(booster.model_to_string(), encoding="utf-8-sig", newline="\r\n")
    assert tm.load(path).fingerprint == fingerprint


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?s)Tree=5.*", ""),
        (r"left_child=\S+", "left_child=0"),
        (r"right_child=\S+", "right_child=99999"),
        (r"split_feature=\S+", "split_feature=7"),
        (r"num_cat=\d+", "num_cat=2147483647"),
        (r"leaf_value=\S+", "leaf_value=nan"),
        (r"cat_boundaries=0 \d+", "cat_boundaries=0 9999"),
        (r"pandas_categorical:.*", 'pandas_categorical:[["a"]] ['),
        (r"(?s)\nparameters:.*", "\nparameters:\n[boosting: gb"),
    ],
)
def test_a_damaged_file_is_refused(pattern, replacement, booster, path):
    path.write_text(re.sub(pattern, replacement, booster.model_to_string(), count=1))
    with pytest.raises(tm.DataError, match="cannot be read"):
        tm.load(path)


def test_a_pickle_and_a_dump_are_told_how_to_save(booster, path):
    for content in (pickle.dumps(booster), b'{"name": "tree", "tree_info": []}'):
        path.write_bytes(content)
        with pytest.raises(tm.DataError, match="save_model"):
            tm.load(path)


def test_an_ordered_category_of_numbers_is_never_given_to_another_column_in_silence(tmp_path):
    stars, plain = np.random.default_rng(0).integers(0, 5, (2, 500))

    def saved(stars, **options):
        x = pd.DataFrame(
            {"stars": pd.Categorical(stars, range(1, 6), ordered=True), "plain": plain}
        )
        fitted = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1)
        fitted.fit(x, stars + plain, **options).booster_.save_model(tmp_path / "model.txt")
        return tmp_path / "model.txt", x, fitted.predict(x)

    path, x, wanted = saved(np.minimum(stars + 1, 4))
    with pytest.raises(tm.DataError, match="does not say whether"):
        tm.load(path)
    np.testing.assert_allclose(
        tm.load(path, categories={"stars": range(1, 6)}).predict(x), wanted, 1e-6
    )
    with pytest.warns(tm.TreemillWarning, match="ordered category"):
        tm.load(saved(stars + 1, categorical_feature=["plain"])[0])


@pytest.mark.parametrize("classes", [(-1, 1), (1, 2), (1, 2, 3), ("no", "yes")], ids=str)
def test_classes_can_be_named_and_a_baselines_are_taken_in_order(classes, tmp_path):
    x = np.random.default_rng(0).random((300, 2))
    y = np.array(classes)[(x[:, 0] * len(classes)).astype(int)]
    fitted = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(x, y)
    fitted.booster_.save_model(path := tmp_path / "model.txt")
    found = tm.load(path, classes=fitted.classes_).evaluate(x, label=y)
    assert list(found.values()) == pytest.approx([log_loss(y, fitted.predict_proba(x))])
    model = tm.TreemillClassifier(n_estimators=2).fit(x, y).model_
    with pytest.warns(tm.TreemillWarning, match="no names for its classes"):
        assert (
            tm.Evaluate(x, label=y, baseline=path, tolerance=9).run(model).evaluation.baseline
            == found
        )
    with pytest.raises(tm.ConfigError, match="classes must list"):
        tm.load(path, classes=["one"])
