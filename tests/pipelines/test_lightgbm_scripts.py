"""Scripts written for LightGBM's estimators, with ours in their place."""

import pickle

import lightgbm
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split

import treemill as tm
from tests.train.model.importing.peers import frame, labels
from tests.train.tables import table

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")
ROWS = frame(1200)
Y = labels("binary", ROWS) ^ (np.arange(1200) % 7 == 0)


def typical_script(lgb, classifier, folder):
    X_train, X_test, y_train, y_test = train_test_split(ROWS, Y, random_state=0)
    model = classifier(
        boosting_type="gbdt",
        objective="binary",
        n_estimators=300,
        learning_rate=0.2,
        num_leaves=15,
        max_depth=-1,
        min_child_samples=10,
        subsample=0.8,
        subsample_freq=1,
        colsample_bytree=0.8,
        reg_alpha=0.1,
        reg_lambda=1.0,
        class_weight="balanced",
        importance_type="split",
        random_state=42,
        n_jobs=1,
        verbose=-1,
    )
    curves = {}
    model.fit(
        X_train,
        y_train,
        eval_set=[(X_train, y_train), (X_test, y_test)],
        eval_metric="auc",
        categorical_feature=["city", "shop"],
        callbacks=[lgb.early_stopping(5), lgb.log_evaluation(4), lgb.record_evaluation(curves)],
    )
    chances = model.predict_proba(X_test, num_iteration=model.best_iteration_)[:, 1]
    model.booster_.save_model(folder / "model.txt")
    assert model.best_iteration_ < 100 and curves == model.evals_result_
    assert model.best_score_["valid_1"]["auc"] == pytest.approx(roc_auc_score(y_test, chances))
    np.testing.assert_allclose(tm.load(folder / "model.txt").predict(X_test), chances, atol=1e-5)
    shapes = [
        pickle.loads(pickle.dumps(model)).predict(X_test, **{option: True}).shape[1:]
        for option in ("raw_score", "pred_contrib")
    ]
    facts = (model.feature_name_, model.n_classes_, model.feature_importances_.dtype.kind)
    sets = {name: set(own) for name, own in curves.items()}
    return roc_auc_score(y_test, chances), (shapes, facts, sets)


@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
def test_a_typical_script_runs_with_only_its_import_and_class_changed(tmp_path, capsys):
    their_auc, theirs = typical_script(lightgbm, lightgbm.LGBMClassifier, tmp_path)
    for callbacks in (tm, lightgbm):
        capsys.readouterr()
        with pytest.warns(tm.TreemillWarning, match='takes "shop" as treemill'):
            auc, ours = typical_script(callbacks, tm.TreemillClassifier, tmp_path)
        assert ours == theirs and auc == pytest.approx(their_auc, abs=0.02)
        assert capsys.readouterr().out.startswith("[4]\tvalid_1's auc: ")


def test_aliases_train_the_model_of_our_own_names_and_can_be_searched():
    rows = table("multiclass")
    theirs = {"n_estimators": 3, "random_state": 5, "subsample": 0.7, "min_child_samples": 9}
    ours = {"num_iterations": 3, "seed": 5, "bagging_fraction": 0.7, "min_data_in_leaf": 9}
    aliased = clone(tm.TreemillClassifier(objective="softmax", num_class=3, n_jobs=-2, **theirs))
    fitted = [e.fit(rows.x, rows.y) for e in (aliased, tm.TreemillClassifier(**ours))]
    assert fitted[0].model_.fingerprint == fitted[1].model_.fingerprint
    assert "subsample=0.7" in repr(aliased)
    search = GridSearchCV(aliased, {"reg_lambda": [1e9, 1]}, cv=2).fit(rows.x, rows.y)
    assert search.best_estimator_.model_.parameters["lambda_l2"] == 1


@pytest.mark.parametrize(
    "settings", [{"class_weight": {"no": 1, "yes": 3}}, {"is_unbalance": True}]
)
def test_class_weights_multiply_the_rows_own(settings):
    x, y, weight = table().x, np.resize(["no", "no", "no", "yes"], 600), 1.0 + np.arange(600) % 3
    weighted = tm.TreemillClassifier(n_estimators=2, **settings).fit(x, y, weight)
    plain = tm.TreemillClassifier(n_estimators=2).fit(x, y, weight * np.where(y == "yes", 3, 1))
    assert weighted.model_.fingerprint == plain.model_.fingerprint


def test_the_ranker_takes_the_sizes_of_groups():
    x, grades, sizes = table().x, np.arange(600) % 3, [10, 20] * 20
    options = {"eval_X": x[:30], "eval_y": grades[:30], "eval_group": [[10, 20]], "eval_at": [3]}
    by_size = tm.TreemillRanker(n_estimators=2).fit(x, grades, group=sizes, **options)
    by_id = tm.TreemillRanker(n_estimators=2).fit(x, grades, query=np.arange(40).repeat(sizes))
    assert by_size.model_.fingerprint == by_id.model_.fingerprint
    assert list(by_size.best_score_["valid_0"]) == ["ndcg@3"]
    with pytest.raises(ValueError, match="add up to its 600 rows"):
        by_id.fit(x, grades, group=sizes[1:])


def test_what_is_not_honoured_is_listed():
    rows = table()
    regressor = tm.TreemillRegressor(boosting_type="dart", n_estimators=2, num_iterations=3)
    with pytest.warns(tm.TreemillWarning, match=r"(?s)n_estimators=2.*dart.*fair"):
        regressor.fit(rows.x, rows.y, eval_set=(rows.x[:9], rows.y[:9]), eval_metric="fair")
    assert regressor.n_estimators_ == 3


@pytest.mark.parametrize(
    ("settings", "options", "named"),
    [
        ({"class_weight": "balanced"}, {}, "for classifiers"),
        ({"is_unbalance": True}, {}, "for classifiers"),
        ({"validation_fraction": 0.2}, {"eval_set": [(np.zeros((1, 5)), [0])]}, "or else eval_set"),
        ({}, {"eval_set": [np.zeros((1, 5))]}, "pairs"),
        ({}, {"eval_metric": lambda y, p: ("own", 0, False)}, "takes names"),
        ({}, {"callbacks": [lightgbm.reset_parameter(eta=[1])]}, "its own library"),
        ({}, {"init_score": 0}, "no option 'init_score'"),
    ],
)
def test_mistakes_are_named(settings, options, named):
    rows = table()
    with pytest.raises((ValueError, TypeError), match=named):
        tm.TreemillRegressor(**settings).fit(rows.x, rows.y, **options)


def test_a_copy_of_the_training_rows_is_not_what_early_stopping_watches():
    x, y = np.random.default_rng(0).normal(size=(2, 400, 3))
    x[0, 0] = np.nan
    sets = [(x[200:], y[200:, 0]), (x[:200].copy(), y[:200, 0])]
    fitted = tm.TreemillRegressor().fit(x[:200], y[:200, 0], eval_set=sets, early_stopping_rounds=3)
    assert list(fitted.evals_result_) == ["valid_0", "training"] and fitted.best_iteration_ < 20


def test_a_saved_booster_warns_if_lightgbm_would_misread_its_categories(tmp_path):
    x = np.repeat([3.0, 2, 1, 0], [80, 60, 40, 20])[:, None]
    fitted = tm.TreemillRegressor(n_estimators=4).fit(x, x[:, 0], categorical_feature=[0])
    with pytest.warns(tm.TreemillWarning, match="as treemill's codes"):
        fitted.booster_.save_model(tmp_path / "model.txt")
    later = fitted.predict(x, start_iteration=1)
    np.testing.assert_allclose(
        fitted.booster_.predict(x, num_iteration=1) + later, fitted.predict(x), 1e-6
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_feature_name_names_a_matrix_for_the_other_options(container):
    x = np.random.default_rng(0).integers(0, 9, (400, 3))
    y, rows = x[:, 1] % 2, container(x)
    named = tm.TreemillClassifier(n_estimators=3).fit(
        rows, y, feature_name=np.array(["a", "b", "c"]), categorical_feature=["b"], eval_set=(x, y)
    )
    plain = tm.TreemillClassifier(n_estimators=3).fit(x, y, categorical_feature=[1])
    assert named.feature_name_ == ["a", "b", "c"]
    np.testing.assert_array_equal(named.predict_proba(rows), plain.predict_proba(x))
    for names in (["a", "b"], ["a", "a", "b"], "abc"):
        with pytest.raises(ValueError, match="feature_name"):
            named.fit(rows, y, feature_name=names)


def test_feature_name_may_repeat_a_frames_names_but_not_change_them():
    model = tm.TreemillClassifier(n_estimators=1).fit(ROWS, Y, feature_name=ROWS.columns)
    assert model.feature_name_ == list(ROWS)
    with pytest.raises(ValueError, match="differs from X's columns"):
        model.fit(ROWS, Y, feature_name=ROWS.columns[::-1])


@pytest.mark.parametrize("kind", [tm.TreemillRegressor, lightgbm.LGBMRegressor])
def test_fit_continues_an_estimator_its_booster_or_its_file(kind, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    first = kind(n_estimators=3, verbose=-1).fit(x, x[:, 0])
    first.booster_.save_model(tmp_path / "first.txt")
    for start in (first, first.booster_, tmp_path / "first.txt"):
        more = tm.TreemillRegressor(n_estimators=2).fit(x, x[:, 0], init_model=start)
        assert more.n_estimators_ == 5
        np.testing.assert_allclose(more.predict(x, num_iteration=3), first.predict(x), atol=1e-6)
        assert more.score(x, x[:, 0]) > first.score(x, x[:, 0])
