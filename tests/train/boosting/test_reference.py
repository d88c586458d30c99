"""The learner's trees, node for node, against those of the plain NumPy learner.

At 32 bits the gradients are as good as exact. Random weights keep different splits from tying.
"""

import numpy as np
import pytest

import treemill as tm
from tests.train.boosting import reference
from tests.train.tables import binned, table

COMMON = {"num_iterations": 3, "num_leaves": 7, "learning_rate": 0.3, "min_data_in_leaf": 8}
EXACT = {"gradient_bits": 32, "min_gain_to_split": 1e-5}
SETS = {"min_data_per_group": 15, "cat_smooth": 4, "cat_l2": 2}
VECTOR = {"multi_strategy": "multi_output_tree"}

# The objective, how the table is made, and the settings.
CASES = {
    **{name: (name, {}, {}) for name in ("regression", "regression_l1", "huber", "gamma")},
    **{name: (name, {}, {}) for name in ("poisson", "binary", "multiclass", "lambdarank")},
    "quantile": ("quantile", {}, {"alpha": 0.3}),
    "tweedie": ("tweedie", {}, {"tweedie_variance_power": 1.2}),
    "scale_pos_weight": ("binary", {}, {"scale_pos_weight": 3}),
    "from zero": ("regression", {}, {"boost_from_average": False}),
    "penalties": ("binary", {}, {"lambda_l1": 1.5, "lambda_l2": 4}),
    "max_delta_step": ("regression", {}, {"max_delta_step": 0.7}),
    "min_gain": ("regression", {}, {"min_gain_to_split": 15, "num_leaves": 30}),
    "min_hessian": ("binary", {}, {"min_sum_hessian_in_leaf": 9}),
    "max_depth": ("regression", {}, {"max_depth": 3, "num_leaves": 7}),
    "bagging": ("regression", {}, {"bagging_fraction": 0.6, "seed": 5}),
    "bagged queries": ("lambdarank", {}, {"bagging_fraction": 0.6}),
    "bagged refit": ("regression_l1", {}, {"bagging_fraction": 0.7, "max_delta_step": 0.9}),
    "features": ("multiclass", {}, {"feature_fraction": 0.8, "feature_fraction_bynode": 0.5}),
    "monotone": ("regression", {}, {"monotone_constraints": {0: 1, 1: -1, 4: 1}}),
    "monotone refit": ("quantile", {}, {"monotone_constraints": {0: -1, 4: 1}, "alpha": 0.6}),
    "interactions": ("regression", {}, {"interaction_constraints": [[0, 1], [1, 2, 4]]}),
    "one versus rest": ("regression", {"categories": (2, 4)}, {}),
    "sets": ("binary", {"categories": (9, 25)}, SETS),
    "short sets": ("regression", {"categories": (25,)}, SETS | {"max_cat_threshold": 3}),
    "vector": ("regression", {"outputs": 4}, {"lambda_l2": 1}),
    "vector sets": ("binary", {"outputs": 3, "categories": (3, 12)}, SETS),
    "vector classes": ("multiclass", {}, VECTOR),
    "tree per label": ("binary", {"outputs": 2}, {"multi_strategy": "one_output_per_tree"}),
    "projection": ("regression", {"outputs": 12}, {"split_outputs": 2}),
    "wide projection": ("binary", {"outputs": 12}, {"split_outputs": 10}),
    "ranking options": (
        "lambdarank",
        {},
        {"lambdarank_norm": False, "lambdarank_truncation_level": 4, "label_gain": range(5)},
    ),
}


def assert_same_trees(rows, settings, max_bin=12):
    train, data = tm.Train(**COMMON | EXACT | settings), binned(rows, max_bin=max_bin)
    model = train.run(data)
    forest = model.forest
    base, roots = reference.learn(train, rows, data.cuts, vector_leaves=forest.width > 1)
    nodes = [node for root in roots for node in root.walk()]
    assert len(nodes) > 3 * len(roots)
    np.testing.assert_allclose(model.base_scores, base, rtol=1e-6)
    assert forest.feature.tolist() == [node.feature for node in nodes]
    assert forest.count.tolist() == [len(node.rows) for node in nodes]
    np.testing.assert_allclose(forest.gain, [node.gain for node in nodes], rtol=2e-4, atol=1e-6)
    listed = np.split(forest.categories, forest.category_starts[1:-1])
    for index, node in enumerate(nodes):
        if not node.children:
            np.testing.assert_allclose(forest.value[index], node.value, rtol=1e-4, atol=1e-6)
        elif isinstance(node.test, list):
            assert listed[index].tolist() == node.test
        else:
            np.testing.assert_equal(
                (forest.threshold[index], forest.missing_left[index]), node.test
            )


@pytest.mark.parametrize("case", CASES)
def test_trees_equal_those_of_the_plain_learner(case):
    objective, shape, settings = CASES[case]
    rows = table(objective, 400, **shape)
    rows = rows.but(weight=np.random.default_rng(0).uniform(0.2, 2, 400).astype(np.float32))
    assert_same_trees(rows, {"objective": objective, **settings})


@pytest.mark.parametrize("outputs", [1, 3])
def test_unweighted_rows_with_a_bin_for_each_value(outputs):
    assert_same_trees(table(rows=80, outputs=outputs), {"num_iterations": 2}, max_bin=255)


def test_a_missing_label_drops_out_of_its_target_only():
    rows = table(outputs=3)
    rows.y[np.random.default_rng(0).random(rows.y.shape) < [0, 0.3, 0.7]] = np.nan
    assert_same_trees(rows, {})


@pytest.mark.parametrize("columns", [1, 3])
def test_offsets_start_the_scores(columns):
    offset = np.random.default_rng(0).standard_normal((600, columns)).astype(np.float32)
    assert_same_trees(table("poisson", outputs=3).but(offset=offset), {"objective": "poisson"})
