"""Inputs on which other learners have gone wrong, and the promises that constraints make."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import treemill as tm
from tests.train.boosting import reference
from tests.train.sweep import assert_same_model
from tests.train.tables import Table, fit, raw_scores, table

BITS = [4, 8, 16, 32]


def depths(forest):
    depth, first = np.zeros(forest.nodes, int), forest.tree_starts[forest.tree_of_node]
    for node in np.flatnonzero(~forest.is_leaf):
        depth[[node + 1, first[node] + forest.right[node]]] = depth[node] + 1
    return depth


@pytest.mark.parametrize("bits", BITS)
def test_sampled_sparse_rows_sum_to_the_root_and_no_child_is_empty(device, bits):
    rng = np.random.default_rng(0)
    x = (rng.random((3000, 12)) * (rng.random((3000, 12)) < 0.05)).astype(np.float32)
    rows = Table(x, x.sum(axis=1) + 1)
    settings = {"gradient_bits": bits, "bagging_fraction": 0.7, "min_data_in_leaf": 1}
    plain = {"num_iterations": 1, "learning_rate": 1, "boost_from_average": False}
    forest = fit(rows, device=device, **settings, **plain).forest
    bag = sampled(3000, 0.7)
    assert forest.count[0] == forest.hessian[0] == bag.sum() and 2000 < bag.sum() < 2200
    assert forest.count.min() > 0 and forest.is_leaf.sum() == 31
    assert forest.count @ forest.value[:, 0] == pytest.approx(rows.y[bag].sum(dtype=float))


def sampled(rows, fraction):
    from_seed = reference.draw(reference.mix(0), reference.BAGGING, 0, 0)
    return np.array([reference.draw32(from_seed, row) < fraction * 2**32 for row in range(rows)])


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize(("least", "leaves"), [(1, 31), (20, 8)])
def test_few_rows_grow_full_trees_with_bounded_leaves(device, bits, least, leaves):
    rows = table(rows=300)
    settings = {"gradient_bits": bits, "min_data_in_leaf": least, "num_leaves": leaves}
    forest = fit(rows, device=device, **settings).forest
    assert np.diff(forest.tree_starts).tolist() == [2 * leaves - 1] * 5
    assert forest.count.min() >= least
    assert abs(forest.value).max() <= 0.1 * np.ptp(rows.y)


@pytest.mark.parametrize("bits", BITS)
def test_few_rows_are_split_until_no_leaf_can_be(device, bits):
    rows = table(rows=300)
    forest = fit(rows, device=device, gradient_bits=bits, min_data_in_leaf=20).forest
    counts = forest.count[forest.is_leaf]
    assert forest.trees == 5 and 20 <= counts.min() <= counts.max() < 40
    assert abs(forest.value).max() <= 0.1 * np.ptp(rows.y)


@pytest.mark.parametrize("bits", BITS)
def test_one_yes_or_no_category_trains(device, bits):
    x = (np.arange(200) % 2).astype(np.float32)[:, None]
    rows = Table(x, 3 * x[:, 0], categories={0: 2})
    model = fit(rows, device=device, gradient_bits=bits, learning_rate=1, num_iterations=1)
    assert raw_scores(model, x).tolist() == rows.y.tolist()


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_crowded_bin_at_the_largest_gradient_sums_exactly(device, bits, weighted):
    x = (np.arange(150_000) >= 140_000).astype(np.float32)[:, None]
    rows = Table(x, 1 - 2 * x[:, 0], weight=np.ones(len(x)) if weighted else None)
    plain = {"num_iterations": 1, "learning_rate": 1, "boost_from_average": False}
    forest = fit(rows, device=device, gradient_bits=bits, **plain).forest
    assert forest.count.tolist() == forest.hessian.tolist() == [150_000, 140_000, 10_000]
    assert forest.value[1:, 0].tolist() == [1, -1]
    assert forest.gain[0] == pytest.approx(150_000 - 130_000**2 / 150_000, rel=1e-5)


@pytest.mark.parametrize("outlier", ["label", "weight"])
@pytest.mark.hardware
def test_one_outlier_does_not_drown_the_other_rows(device, outlier):
    rows = table(rows=6000)
    train, test = rows[:4000].but(weight=np.ones(4000)), rows[4000:]
    train.x[0, 2] = 9  # This column has a bin for each value, so one split parts the row off.
    settings = {"num_iterations": 25, "min_data_in_leaf": 1, "boost_from_average": False}

    def loss(bits):
        model = fit(train, device=device, gradient_bits=bits, **settings)
        return np.median(abs(raw_scores(model, test.x) - test.y))

    clean = loss(32)
    (train.y if outlier == "label" else train.weight)[0] = 1e6
    auto, wide, narrow = map(loss, ["auto", 32, 16])
    assert auto <= 1.01 * wide < narrow
    assert auto <= 1.03 * clean


def test_rare_positives_fit_as_at_full_precision(device):
    rows = table(rows=60_000)
    rows = rows.but(y=rows.y > np.quantile(rows.y, 0.998))
    settings = {"objective": "binary", "num_iterations": 40, "num_leaves": 8, "lambda_l2": 5}

    def loss(bits):
        model = fit(rows[:40_000], device=device, gradient_bits=bits, **settings)
        return log_loss(rows.y[40_000:], expit(raw_scores(model, rows.x[40_000:])))

    constant = log_loss(rows.y, np.full(60_000, 0.002))
    assert loss("auto") <= 1.01 * loss(32) < 0.6 * constant


def test_identical_features_and_tied_gains_go_to_the_lower_feature(device):
    corners = np.array([[a, b] for a in (0, 1) for b in (0, 1)] * 50, np.float32)
    twins = np.repeat(table(rows=200).x[:, :1], 3, axis=1)
    forest = fit(Table(twins, twins[:, 0]), device=device).forest
    assert set(forest.feature) == {-1, 0}
    forest = fit(Table(corners, corners.sum(axis=1)), device=device, gradient_bits=32).forest
    assert forest.feature[:7].tolist() == [0, 1, -1, -1, 1, -1, -1]


@pytest.mark.parametrize("count", [255, 256, 257, 300, 65_535])
def test_the_last_of_many_categories_is_learned(device, count):
    codes = np.concatenate([np.arange(count)] * 2 + [[count - 1] * 200]).astype(np.float32)
    rows = Table(codes[:, None], codes == count - 1, categories={0: count})
    settings = {"num_iterations": 1, "learning_rate": 1, "num_leaves": 2, "cat_smooth": 1}
    model = fit(rows, device=device, **settings)
    np.testing.assert_allclose(raw_scores(model, rows.x), rows.y, atol=1e-6)
    assert_same_model(model, fit(rows, **settings))


@pytest.mark.parametrize("count", [256, 257, 300])
@pytest.mark.parametrize("keep_all", [False, True])
def test_more_words_than_a_byte_holds_train_alike_on_every_device(device, count, keep_all):
    codes = np.tile(np.arange(count), 4)
    columns = {"x": [f"w{code:03}" for code in codes], "y": codes % 5}
    kept = count if keep_all else 255
    stages = (
        tm.Read(columns, label="y"),
        tm.Bin(max_categories=count) if keep_all else tm.Bin(),
        tm.Train(
            num_iterations=1,
            learning_rate=1,
            min_data_in_leaf=1,
            min_data_per_group=1,
            max_cat_threshold=count,
            cat_smooth=0,
            cat_l2=0,
        ),
    )
    model = tm.Pipeline(*stages).run(device=device)
    assert len(model.schema.features[0].categories) == kept
    expected = np.arange(count) % 5.0
    if not keep_all:  # The rest count as missing, and so share a leaf.
        expected[kept:] = expected[kept:].mean()
    np.testing.assert_allclose(model.predict(columns), expected[codes], atol=1e-3)
    assert_same_model(model, tm.Pipeline(*stages).run(device="cpu"))


@pytest.mark.parametrize(
    ("effects", "left"),
    [
        ("distinct", [37, 38, 39]),
        ("shuffled", [11, 17, 34]),
        ("tied", [20, 21, 22]),
        ("all tied", [0, 1, 2]),
    ],
)
def test_categories_sort_by_score_and_then_by_code(device, effects, left):
    codes = np.repeat(np.arange(40), 50).astype(np.float32)
    if effects == "all tied":  # Only the missing rows differ, which makes a split worth having.
        codes = np.append(codes, np.full_like(codes, np.nan))
    y = {
        "distinct": codes**2,
        "shuffled": (codes * 7 % 40) ** 2,
        "tied": np.where(codes < 20, -1, 1),
        "all tied": np.where(np.isnan(codes), -1, 1),
    }[effects]
    rows = Table(codes[:, None], y, categories={0: 40})
    settings = {"max_cat_threshold": 3, "min_data_per_group": 1, "gradient_bits": 32}
    forest = fit(rows, device=device, num_iterations=1, num_leaves=2, **settings).forest
    assert forest.categories.tolist() == left


def test_max_depth_holds_when_many_more_leaves_are_allowed(device):
    settings = {"max_depth": 6, "num_leaves": 1000, "min_data_in_leaf": 1, "num_iterations": 2}
    assert depths(fit(table(rows=3000), device=device, **settings).forest).max() == 6


def test_a_bag_without_rows_adds_nothing(device):
    rows = table("quantile", 30)
    for objective in ("regression", "quantile"):
        with pytest.warns(tm.TreemillWarning, match="No tree has a split"):
            model = fit(rows, device=device, objective=objective, bagging_fraction=1e-9)
        assert model.rounds == 5 and not model.forest.value.any()


@pytest.mark.parametrize("objective", ["regression", "regression_l1", "binary", "poisson"])
@pytest.mark.parametrize("bits", [4, "auto"])
def test_predictions_obey_monotone_constraints(device, objective, bits):
    rows = table(objective, 1500, categories=(6,))
    settings = {"objective": objective, "gradient_bits": bits, "min_data_in_leaf": 3}
    free, held = (
        fit(rows, device=device, bagging_fraction=0.8, monotone_constraints=given, **settings)
        for given in (None, {"x0": 1, "x1": -1, "x4": -1})
    )

    def least_step(model, feature, direction):
        probes = np.repeat(rows.x[:60, None], 50, axis=1)
        probes[:, :, feature] = np.linspace(-3, 3, 50)
        scores = raw_scores(model, probes.reshape(3000, -1)).reshape(60, 50)
        return (direction * np.diff(scores)).min()

    directions = [(0, 1), (1, -1), (4, -1)]
    assert min(least_step(free, *each) for each in directions) < 0
    assert min(least_step(held, *each) for each in directions) >= 0


def test_features_of_different_groups_never_meet(device):
    groups = [["x0", "x1"], ["x2", "x4"]]
    forest = fit(table(rows=2000), device=device, interaction_constraints=groups).forest
    used = [set(tree) - {-1} for tree in np.split(forest.feature, forest.tree_starts[1:-1])]
    assert all(features <= {0, 1} or features <= {2, 4} for features in used)
    assert max(map(len, used)) == 2


@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_256_targets_share_one_tree_a_round(device, objective):
    rows = table(objective, 200, outputs=256)
    settings = {"objective": objective, "num_leaves": 4, "num_iterations": 2, "max_bin": 15}
    model = fit(rows, rows, device=device, **settings)
    assert (model.forest.trees, model.forest.width) == (2, 256)
    first, second = next(iter(model.history["valid"].values()))
    assert second < first


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_scale_of_the_labels_changes_no_split(device, scale):
    rows = table()
    plain, scaled = (fit(rows.but(y=rows.y * k), device=device).forest for k in (1, scale))
    np.testing.assert_array_equal(scaled.threshold, plain.threshold)
    np.testing.assert_array_equal(scaled.value, plain.value * scale)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree"])
def test_steps_that_vanish_beside_a_large_mean_are_warned_of(strategy):
    rows = table(outputs=3)
    fit(rows.but(y=rows.y * [1, 1, 0] + [0, 2000, 1e6]), multi_strategy=strategy)
    with pytest.warns(tm.TreemillWarning, match="Subtract a constant from the labels"):
        fit(rows.but(y=rows.y + np.array([0, 1e6, 0])), multi_strategy=strategy)


def test_divergence_is_an_error(device):
    with pytest.raises(tm.DataError, match="lower learning_rate"):
        fit(table(), device=device, learning_rate=1e20, num_leaves=4)


def test_the_last_rows_of_more_than_two_billion_cells_are_learned_on_the_cpu():
    rows = 2**21 + 5000
    x = np.zeros((rows, 1024), np.int8)  # Pages that are never written take no memory.
    x[-4000:, -1] = 100
    train = tm.Train(num_iterations=1, learning_rate=1, num_leaves=2)
    model = tm.Pipeline(tm.Read(x, label=x[:, -1] == 100), tm.Bin(), train).run(device="cpu")
    assert model.forest.count.tolist() == [rows, rows - 4000, 4000]
    np.testing.assert_allclose(model.predict(x[-4001:-3999]), [0, 1], atol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("learner", ["cpu", "cuda"])
@pytest.mark.hardware
def test_the_last_rows_of_more_than_two_billion_cells_are_learned(learner):
    import cupy

    rows, columns = 2**21 + 5000, 1024
    x = cupy.tile(cupy.arange(2 * columns, dtype=cupy.int8).reshape(2, -1) % 5, (rows // 2, 1))
    x[-4000:, -1] = 100
    dataset = tm.Read(x, label=(x[:, -1] == 100).astype(cupy.float32)).run()
    train = tm.Train(num_iterations=1, learning_rate=1, num_leaves=2)
    model = train.run(tm.Bin().run(dataset, device="cuda"), device=learner)
    assert model.forest.count.tolist() == [rows, rows - 4000, 4000]
    np.testing.assert_allclose(model.predict(x[-4001:-3999].get()), [0, 1], atol=1e-6)
