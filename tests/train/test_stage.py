"""`Train` as users meet it: its settings, their labels, and their own functions."""

import json
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import treemill as tm
from tests.train.sweep import ALONE, alone, assert_same_model
from tests.train.tables import binned, fit, fit_on_workers, raw_scores, table
from treemill.device import device_of, to_host


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "binry"}, "no such objective. Did you mean 'binary'"),
        ({"objective": ["binary"]}, "no such objective"),
        ({"num_leafs": 3}, "Did you mean 'num_leaves'"),
        ({"n_estimators": 3}, "no setting 'n_estimators'. Use num_iterations"),
        ({"alpha": 1}, "XGBoost's alpha is lambda_l1"),
        ({"init_score": 0}, "Use Read's offset"),
        ({"linear_tree": 1}, "nothing like it"),
        ({"objective": "reg:squarederror"}, "Did you mean 'regression'"),
        ({"deterministic": True}, "always deterministic"),
        ({"max_bin": 63}, "setting of Bin"),
        ({"num_leaves": 1}, "num_leaves is 1"),
        ({"num_leaves": 2**31}, "num_leaves is 2147483648"),
        ({"num_iterations": 2.5}, "num_iterations is 2.5"),
        ({"learning_rate": 0}, "learning_rate is 0"),
        ({"lambda_l2": float("nan")}, "lambda_l2 is nan"),
        ({"tweedie_variance_power": float("nan"), "objective": "tweedie"}, "power is nan"),
        ({"bagging_fraction": 1.1}, "bagging_fraction is 1.1"),
        ({"gradient_bits": 12}, "4, 8, 16, 32 or 'auto'"),
        ({"seed": -1}, "seed is -1"),
        ({"monotone_constraints": [2]}, "monotone_constraints is 2"),
        ({"monotone_constraints": {"x": 2}}, "monotone_constraints is 2"),
        ({"interaction_constraints": ["x0", "x1"]}, "interaction_constraints is 'x0'"),
        ({"metric": "mae"}, "no metric 'mae'. Did you mean 'l1'"),
        ({"metric": "ndcg@0"}, "no metric 'ndcg@0'"),
        ({"metric": "binary_logloss"}, "cannot judge 'regression'; choose among l2"),
        ({"objective": "multiclass", "metric": "auc"}, "among multi_logloss, brier, multi_e"),
        ({"metric": [lambda s, d: 0, lambda s, d: 1]}, "two metrics are called '<lambda>'"),
        ({"objective": "quantile", "alpha": 1}, "between 0 and 1"),
        ({"scale_pos_weight": 2}, "no effect, since only binary"),
        ({"objective": "lambdarank", "metric": "ndcg@5", "eval_at": 3}, "eval_at would have no"),
        ({"objective": "lambdarank", "label_gain": [0, 2, 1]}, "never falling"),
        ({"objective": max, "early_stopping_round": 1}, "needs a metric"),
        ({"early_stopping_min_delta": 1}, "needs early_stopping_round"),
        ({"split_outputs": 2, "split_gradients": max}, "exclude each other"),
        ({"split_outputs": 2, "multi_strategy": "one_output_per_tree"}, "needs vector leaves"),
        ({"callbacks": ["print"]}, "callbacks is 'print'"),
    ],
)
def test_a_bad_setting_is_named_before_any_data_is_read(settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Train(**settings)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ({}, {"monotone_constraints": {"x9": 1}}, "names 'x9', which is not a feature"),
        ({}, {"monotone_constraints": [1, 0]}, "2 entries for 5 features"),
        ({}, {"interaction_constraints": [[0, 5]]}, "position 5; choose 0 to 4"),
        ({"categories": (3,)}, {"monotone_constraints": {5: 1}}, "'x5', but categories have no"),
        ({}, {"split_outputs": 2}, "needs several outputs"),
        ({"outputs": 2}, {"objective": "quantile"}, "takes one label, and there are 2"),
        ({"rows": 40_000}, {"num_leaves": 40_000, "min_data_in_leaf": 1}, "at most 32768 leaves"),
        (
            {"outputs": 2},
            {"monotone_constraints": {0: 1}, "multi_strategy": "multi_output_tree"},
            "need one tree per output",
        ),
    ],
)
def test_a_setting_that_does_not_fit_the_data_is_named(shape, settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        fit(table(**shape), **settings)


def test_too_many_rows_for_64_bit_sums_are_refused():
    data = binned(table())
    with pytest.raises(tm.DataError, match="overflow 64 bits"):
        tm.Train().run(replace(data, train=replace(data.train, total_rows=2**31)))


@pytest.mark.parametrize("option", ALONE)
def test_settings_pickle_and_are_recorded_as_json(option):
    stage = tm.Train(**alone(option).settings)
    assert pickle.loads(pickle.dumps(stage)) == stage == tm.Train(**dict(stage))
    recorded = stage.plain_values()
    assert json.loads(json.dumps(recorded)) == recorded
    assert recorded[option] != tm.Train().plain_values()[option]


def test_numpy_values_are_settings_too():
    given = {"num_leaves": np.int64(7), "lambda_l2": np.float32(0.5), "gradient_bits": np.int64(8)}
    stage = tm.Train(monotone_constraints=np.array([1, 0]), **given)
    assert stage == tm.Train(
        num_leaves=7, lambda_l2=0.5, gradient_bits=8, monotone_constraints=[1, 0]
    )


def through_stages(columns, device="cpu", read=None, **settings):
    dataset = tm.Read(pa.table(columns), label="y", **read or {}).run()
    return tm.Train(num_iterations=3, **settings).run(tm.Bin().run(dataset, device=device))


@pytest.mark.parametrize(
    "classes",
    [(False, True), (0, 1), (-1, 1), (1, 2), ("no", "yes"), (-7, 3, 100_000), ("a", "b", "c")],
)
def test_classes_come_from_the_labels_in_order(device, classes):
    position = np.arange(300)[::-1] % len(classes)
    columns = {"x": position, "y": [classes[i] for i in position]}
    objective = "binary" if len(classes) == 2 else "multiclass"
    model = through_stages(columns, device, {"valid": 0.2}, objective=objective, learning_rate=1)
    assert repr(model.classes) == repr(classes)
    chances = model.predict(pa.table(columns))
    assert ((chances > 0.5 if len(classes) == 2 else chances.argmax(1)) == position).all()
    assert next(iter(model.metrics["valid"].values())) < 0.1


def test_query_ids_may_be_text_and_scattered(device):
    rows = table("lambdarank")
    names = np.array([f"q{query:03}" for query in rows.query])
    place = np.arange(600) - rows.query_starts[rows.query]
    scattered = np.argsort(place, kind="stable")  # Every query's first row, then every second...
    tidy, untidy = (
        through_stages(columns, device, {"query": "q"}, objective="lambdarank")
        for columns in (
            {"x": rows.x[:, 2], "y": rows.y, "q": rows.query},
            {"x": rows.x[scattered, 2], "y": rows.y[scattered], "q": names[scattered]},
        )
    )
    assert tidy.forest.nodes > 9 and untidy.fingerprint == tidy.fingerprint


@pytest.mark.parametrize(("column", "value"), [("y", np.nan), ("y", np.inf), ("w", -1)])
def test_a_label_or_weight_that_is_no_number_names_its_column_and_row(column, value):
    columns = {name: np.arange(50.0) for name in "xyw"}
    columns[column][[17, 30]] = value
    with pytest.raises(tm.DataError, match=rf"'{column}'.* row 17\b"):
        through_stages(columns, read={"weight": "w"})


@pytest.mark.parametrize(
    ("objective", "value", "message"),
    [
        ("regression", -np.inf, "must be finite"),
        ("multiclass", np.nan, "must be finite"),
        ("poisson", -1, "labels of at least 0"),
        ("tweedie", -0.5, "labels of at least 0"),
        ("gamma", 0, "labels above 0"),
        ("binary", 0.5, "whole numbers"),
        ("multiclass", 2**24, "whole numbers up to"),
        ("lambdarank", -1, "whole grades"),
    ],
)
def test_a_label_that_the_objective_cannot_take_is_named(device, objective, value, message):
    good, bad = table(objective), table(objective)
    bad.y[[410, 500]] = value
    with pytest.raises(tm.DataError, match=f"'y' is .* in row 410 of the training set.*{message}"):
        fit_on_workers((1, 1, 1), bad, device=device, objective=objective)
    with pytest.raises(tm.DataError, match=f"row 410 of the validation set 'valid'.*{message}"):
        fit(good, bad, device=device, objective=objective)


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (np.arange(600) % 3, {"objective": "binary"}, "holds 0, 1, 2 .* Choose 'multiclass'"),
        (np.full(600, 4), {"objective": "multiclass"}, "holds 4 .* nothing else"),
        (np.arange(600) % 3, {"objective": "multiclass", "num_class": 4}, "Set it to 3"),
        (np.zeros(600), {"objective": "poisson"}, "is 0 in every training row"),
        (np.full((600, 2), [1, np.nan]), {}, "'y1' is missing in every training row"),
        (np.full((600, 2), [1, 2]), {"objective": "binary"}, "'y1' is 2 in row 0.*0, 1 or a null"),
    ],
)
def test_labels_that_leave_nothing_to_learn_are_refused(y, settings, message):
    with pytest.raises(tm.TreemillError, match=message):
        fit(table().but(y=y), **settings)


def test_other_unusable_labels_and_weights_are_refused():
    rows, many = table("multiclass"), table(rows=5000).but(y=np.arange(5000))
    with pytest.raises(tm.DataError, match=r"5,000 values .* limit is 4,096 classes"):
        fit(many, objective="multiclass")
    with pytest.raises(tm.DataError, match=r"is 2 in row 2 of the validation .* are 0, 1"):
        fit(rows[rows.y < 2], rows, objective="multiclass")
    with pytest.raises(tm.DataError, match="Every weight in the training set is 0"):
        fit(rows.but(weight=np.zeros(600)))
    with pytest.raises(tm.DataError, match="2 offsets a row"):
        fit(rows.but(offset=np.zeros((600, 2))), objective="multiclass")
    with pytest.raises(tm.ConfigError, match="'y' holds text"):
        through_stages({"x": range(50), "y": ["no", "yes"] * 25})


def test_a_day_without_positives_gives_a_constant_and_a_warning():
    rows = table()
    with pytest.warns(tm.TreemillWarning, match="No tree has a split"):
        model = fit(rows.but(y=np.zeros(600)), objective="binary")
    assert model.classes == (0, 1) and (model.predict(rows.x) < 1e-12).all()


def test_whole_weights_equal_repeated_rows():
    rows = table("binary", 300)
    rows = rows.but(x=rows.x.round(1))
    counts = np.random.default_rng(0).integers(1, 4, 300)
    settings = {"objective": "binary", "gradient_bits": 32, "min_data_in_leaf": 1, "num_leaves": 5}
    weighted = fit(rows.but(weight=counts), **settings)
    repeated = fit(rows[np.repeat(np.arange(300), counts)], **settings)
    np.testing.assert_allclose(
        raw_scores(weighted, rows.x), raw_scores(repeated, rows.x), atol=1e-6
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_custom_objective_and_metric_equal_the_built_in_ones(device, outputs):
    rows, given = table(outputs=outputs).but(weight=np.linspace(1, 2, 600)), []

    def squared(scores, data):
        given.append((scores, data))
        weights = data.weights if outputs == 1 else data.weights[:, None]
        return (scores - data.labels) * weights, weights + 0 * scores

    def mean_error(power, scores, data):
        errors = abs(to_host(scores) - to_host(data.labels)).reshape(len(scores), -1)
        return np.average(errors.mean(axis=1) ** power, weights=to_host(data.weights))

    data, metric = binned(rows[:400], rows[400:], device=device), ["l1", partial(mean_error, 1)]
    model = tm.Train(objective=squared, metric=metric, num_iterations=3).run(data)
    built_in = tm.Train(boost_from_average=False, num_iterations=3).run(data)
    np.testing.assert_array_equal(model.forest.value, built_in.forest.value)
    assert model.history["valid"]["mean_error"] == pytest.approx(model.history["valid"]["l1"])
    assert (model.objective, model.parameters["objective"]) == ("custom", "squared")

    scores, seen = given[0]
    assert device_of(scores).kind == device and seen.name == "train"
    assert device_of(scores).xp.may_share_memory(seen.labels, data.train.labels)
    # The first round's view has followed the learner's own scores to the end.
    np.testing.assert_array_equal(to_host(scores), raw_scores(model, rows.x[:400]))


def test_a_custom_metric_sees_all_workers_rows():
    rows, seen = table("lambdarank"), []

    def note(scores, data):
        seen.append((len(scores), data.labels.tolist(), data.query_starts.tolist()))
        return np.median(scores)

    models = fit_on_workers((1, 0, 2), rows, rows, objective="lambdarank", metric=note)
    assert seen == [(600, rows.y.tolist(), rows.query_starts.tolist())] * 5
    assert_same_model(models[2], fit(rows, rows, objective="lambdarank", metric=note))


def test_split_gradients_choose_the_splits_and_all_targets_set_the_leaves(device):
    rows, rounds = table(outputs=4), []

    def first_target(gradient, hessian, round):
        rounds.append(round)
        return gradient[:, 0], hessian[:, 0]

    settings = {"device": device, "gradient_bits": 32, "num_leaves": 6, "num_iterations": 2}
    model = fit(rows, split_gradients=first_target, **settings)
    single = fit(rows.but(y=rows.y[:, 0]), **settings)
    np.testing.assert_array_equal(model.forest.threshold, single.forest.threshold)
    leaves = model.leaf_indices(rows.x)[:, 0]
    means = [(rows.y - model.base_scores)[leaves == leaf].mean(axis=0) for leaf in range(6)]
    np.testing.assert_allclose(model.forest.value[model.forest.is_leaf][:6] * 10, means, atol=1e-5)
    assert rounds == [0, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": lambda s, d: s}, r"must return \(gradient, hessian\)"),
        ({"objective": lambda s, d: (s, None)}, r"must return \(gradient, hessian\)"),
        ({"objective": lambda s, d: (s, "one")}, r"must return \(gradient, hessian\)"),
        ({"objective": lambda s, d: (s.T, s.T)}, r"shapes \(2, 600\) and \(2, 600\)"),
        ({"objective": lambda s, d: (s[:, 0], s[:, 0])}, "1 column.* return 2"),
        ({"objective": lambda s, d: (s + np.nan, s + 1)}, "In round 0 .* not finite"),
        ({"objective": lambda s, d: (s, s - 1)}, "hessian is negative"),
        ({"split_gradients": lambda g, h, r: (g[:, r:], h[:, r:])}, "return 2 in every round"),
        ({"metric": lambda s, d: ("name", 0.5, True)}, "must return one number"),
        ({"objective": max, "metric": "multi_logloss"}, "needs num_class"),
    ],
)
def test_what_a_function_returns_is_checked(device, settings, message):
    rows = table(outputs=2)
    with pytest.raises(tm.TreemillError, match=message):
        fit(rows, rows, device=device, num_leaves=2, **settings)


def test_a_function_cannot_write_to_the_scores_and_its_errors_come_through():
    def careless(scores, data):
        scores -= data.labels

    with pytest.raises(ValueError, match="read-only"):
        fit(table(), objective=careless)
