"""Our settings mean what LightGBM's do: given the same bins, both learn the same scores.

Where agreement ends, on purpose:

- LightGBM estimates a leaf's rows from its hessians and we count them, so the minimum is off here.
- It interpolates the quantiles of `regression_l1` and `quantile`.
- Its first score ignores `scale_pos_weight`.
- It may send missing and rare categories left, and it draws other samples.
"""

import numpy as np
import pytest

from tests.train.tables import fit, raw_scores, table

lightgbm = pytest.importorskip("lightgbm")

COMMON = {"num_leaves": 8, "min_data_in_leaf": 0, "lambda_l2": 1, "min_sum_hessian_in_leaf": 1}


@pytest.mark.parametrize("weigh", [False, True])
@pytest.mark.parametrize(
    ("objective", "settings"),
    [
        ("regression", {}),
        ("regression", {"lambda_l1": 20, "max_delta_step": 0.8, "max_depth": 3}),
        ("regression", {"min_gain_to_split": 150, "min_sum_hessian_in_leaf": 200.5}),
        ("regression", {"monotone_constraints": [1, 0, -1, 0, 1]}),
        ("regression", {"interaction_constraints": [[0, 1], [2, 3, 4]]}),
        ("huber", {"alpha": 1.5}),
        ("poisson", {"poisson_max_delta_step": 0.3}),
        ("gamma", {}),
        ("tweedie", {"tweedie_variance_power": 1.3}),
        ("binary", {}),
        ("binary", {"scale_pos_weight": 3, "boost_from_average": False}),
        ("multiclass", {"num_class": 3}),
        ("lambdarank", {}),
        ("lambdarank", {"lambdarank_norm": False, "lambdarank_truncation_level": 5}),
    ],
)
def test_scores_equal_lightgbms(objective, settings, weigh):
    assert_same_scores(objective, settings, weigh)


@pytest.mark.parametrize("smooth", [5, 150])
def test_path_smooth_is_lightgbms_where_its_row_counts_are_exact(smooth):
    assert_same_scores("regression", {"path_smooth": smooth, "min_data_in_leaf": 2}, weigh=False)


def assert_same_scores(objective, settings, weigh):
    rows = table(objective, 3000)
    weight = np.random.default_rng(0).uniform(0.5, 2, 3000) if weigh else None
    rows = rows.but(x=(rows.x * 4).round().clip(-8, 8), weight=weight)
    settings = COMMON | {"objective": objective} | settings
    ours = fit(rows, num_iterations=8, gradient_bits=32, **settings)
    sizes = None if rows.query is None else np.diff(rows.query_starts)
    theirs = lightgbm.train(
        settings | {"verbose": -1, "num_threads": 1, "min_data_in_bin": 1},
        lightgbm.Dataset(rows.x, rows.y, weight=weight, group=sizes),
        num_boost_round=8,
    )
    assert ours.forest.nodes > 5 * ours.forest.trees
    np.testing.assert_allclose(
        raw_scores(ours, rows.x), theirs.predict(rows.x, raw_score=True), atol=3e-5
    )
