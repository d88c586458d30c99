import lightgbm
import numpy as np
import pytest
import xgboost

import treemill as tm
from tests.train.tables import table
from treemill.train.foreign_names import ALIASES

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")


def test_lightgbm_s_aliases_become_our_settings():
    params = {
        **{"application": "mae", "n_estimators": 7, "min_child_samples": 3, "reg_lambda": 2},
        **{"subsample": 0.5, "subsample_freq": 1, "colsample_bytree": 0.8, "verbose": -1},
        **{"metric": "l2_root, mae", "mc": "1,0,-1", "interaction_constraints": "[0,1],[2]"},
        **{"boosting_type": "gbdt", "alpha": 0.5, "num_class": 1, "random_state": np.int64(4)},
    }
    assert tm.Train.from_params(params) == tm.Train(
        objective="regression_l1",
        num_iterations=7,
        min_data_in_leaf=3,
        lambda_l2=2,
        bagging_fraction=0.5,
        feature_fraction=0.8,
        metric=["rmse", "l1"],
        monotone_constraints=[1, 0, -1],
        interaction_constraints=[[0, 1], [2]],
        seed=4,
    )
    assert tm.Train.from_params({"subsample": 0.5, "bagging_freq": 0}) == tm.Train()


def test_every_alias_that_lightgbm_has_for_a_setting_of_ours_is_known():
    theirs = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    wanted = {a: n for n in tm.Train.model_fields for a in theirs.get(n, ()) if a != n}
    assert len(wanted) > 50
    assert {a for a in wanted if ALIASES.get(a) != wanted[a]} == {"map_at", "map_eval_at"}


def test_xgboost_s_parameters_bring_its_defaults_and_its_alpha():
    params = {"objective": "multi:softprob", "num_class": 3, "alpha": 2, "max_depth": 4}
    params |= {"eval_metric": ["mlogloss", "merror"], "monotone_constraints": "(1,0)"}
    assert tm.Train.from_params(params) == tm.Train(
        objective="multiclass",
        num_class=3,
        learning_rate=0.3,
        max_depth=4,
        num_leaves=16,
        lambda_l1=2,
        lambda_l2=1,
        min_data_in_leaf=1,
        min_sum_hessian_in_leaf=1,
        metric=["multi_error", "multi_logloss"],
        monotone_constraints=[1, 0],
    )
    assert tm.Train.from_params({"max_depth": 3}).learning_rate == 0.1
    assert tm.Train.from_params({"max_depth": 3}, library="xgboost").learning_rate == 0.3


def test_on_few_values_it_grows_xgboost_s_own_trees():
    rows = table()
    x = np.nan_to_num(rows.x).round()
    params = {"eta": 0.5, "max_depth": 3, "gamma": 2.0, "lambda": 5, "min_child_weight": 10}
    theirs = xgboost.train(params | {"nthread": 1}, xgboost.DMatrix(x, rows.y), 3)
    train = tm.Train.from_params(params | {"num_boost_round": 3, "gradient_bits": 32})
    ours = train.run(tm.Bin().run(tm.Read(x, label=rows.y).run()))
    np.testing.assert_allclose(ours.predict(x), theirs.inplace_predict(x), atol=1e-4)


def test_the_estimators_own_defaults_need_no_warning():
    assert tm.Train.from_params(lightgbm.LGBMRegressor().get_params()) == tm.Train()
    assert tm.Train.from_params(xgboost.XGBClassifier().get_params()).objective == "binary"


def test_one_warning_lists_all_that_is_not_honoured():
    unmet = {"boosting": "dart", "max_bin": 63, "bagging_freq": 5, "num_leafs": 4, "eta": 0.5}
    params = {"objective": "binary", "learning_rate": 0.2, "metric": ["map", "auc"]}
    with pytest.warns(tm.TreemillWarning) as caught:
        train = tm.Train.from_params(params | unmet)
    (message,) = (str(warning.message) for warning in caught)
    named = {line.strip().partition("=")[0] for line in message.splitlines()[1:]}
    assert named == {*unmet, "metric"}
    assert "setting of Bin" in message
    assert train == tm.Train(objective="binary", learning_rate=0.2, metric="auc")


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"objective": "binary:hinge"}, "binary:hinge"),
        ({"num_leaves": 1}, "num_leaves"),
        ({"monotone_constraints": "up"}, "monotone_constraints"),
        ([("eta", 1)], "dict"),
    ],
)
def test_what_would_train_something_else_is_an_error(params, named):
    with pytest.raises(tm.ConfigError, match=named):
        tm.Train.from_params(params)


def test_goss_is_taken_in_either_spelling():
    wanted = tm.Train(data_sample_strategy="goss", top_rate=0.3)
    for spelling in ("boosting_type", "data_sample_strategy"):
        assert tm.Train.from_params({spelling: "goss", "top_rate": 0.3}) == wanted
    assert tm.Train.from_params({"top_rate": 0.3}) == tm.Train()
