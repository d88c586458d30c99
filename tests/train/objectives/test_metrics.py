"""Every metric against scikit-learn's or a plain formula, on the predictor's scores."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import ks_2samp
from sklearn import metrics

import treemill as tm
from tests.train.tables import Table, fit, fit_on_workers, raw_scores, table


def huber(y, score, weight):
    error = np.abs(score - y)
    return np.average(np.where(error < 0.9, error**2 / 2, 0.9 * (error - 0.45)), weights=weight)


def likelihood(power):
    """Half the deviance is the negative log-likelihood, less a term of the labels alone."""

    def loss(y, score, weight):
        def deviance(mean):
            return metrics.mean_tweedie_deviance(y, mean, sample_weight=weight, power=power)

        at_one = {1: 1, 1.5: 2 + 2 * y, 2: y}[power] * np.ones(len(y))
        return (deviance(np.exp(score)) - deviance(y * 0 + 1)) / 2 + np.average(at_one, 0, weight)

    return loss


def sklearn(function, link=np.asarray, **options):
    return lambda y, score, weight: function(y, link(score), sample_weight=weight, **options)


def widest_gap(y, score, weight):
    if weight is None:
        return ks_2samp(score[y > 0], score[y <= 0]).statistic
    false, true, _ = metrics.roc_curve(y > 0, score, sample_weight=weight, drop_intermediate=False)
    return np.abs(true - false).max()


CASES = [
    ("regression", "l2", sklearn(metrics.mean_squared_error)),
    ("regression", "rmse", sklearn(metrics.root_mean_squared_error)),
    ("regression_l1", "l1", sklearn(metrics.mean_absolute_error)),
    ("quantile", "quantile", sklearn(metrics.mean_pinball_loss, alpha=0.9)),
    ("huber", "huber", huber),
    ("poisson", "poisson", likelihood(1)),
    ("poisson", "rmse", sklearn(metrics.root_mean_squared_error, np.exp)),
    ("tweedie", "tweedie", likelihood(1.5)),
    ("gamma", "gamma", likelihood(2)),
    ("binary", "binary_logloss", sklearn(metrics.log_loss, expit)),
    ("binary", "binary_error", sklearn(metrics.zero_one_loss, lambda s: s > 0)),
    ("binary", "l2", sklearn(metrics.brier_score_loss, expit)),
    ("binary", "auc", sklearn(metrics.roc_auc_score)),
    ("binary", "average_precision", sklearn(metrics.average_precision_score)),
    ("binary", "ks", widest_gap),
    ("binary", "brier", sklearn(metrics.brier_score_loss, expit)),
    ("regression", "r2", sklearn(metrics.r2_score)),
    ("binary", "r2", sklearn(metrics.r2_score, expit)),
    ("gamma", "mape", sklearn(metrics.mean_absolute_percentage_error, np.exp)),
    ("multiclass", "brier", sklearn(metrics.brier_score_loss, lambda s: softmax(s, axis=1))),
    ("multiclass", "multi_logloss", sklearn(metrics.log_loss, lambda s: softmax(s, axis=1))),
    ("multiclass", "multi_error", sklearn(metrics.zero_one_loss, lambda s: s.argmax(axis=1))),
]


def weighted(rows):
    weight = np.random.default_rng(1).exponential(size=len(rows.x)).astype(np.float32)
    return rows.but(weight=np.where(weight < 0.1, 0, weight))


@pytest.mark.parametrize("weigh", [False, True])
@pytest.mark.parametrize(("objective", "name", "expected"), CASES, ids=lambda c: str(c)[:14])
def test_a_metric_matches_scikit_learn_in_every_round(device, objective, name, expected, weigh):
    rows = weighted(table(objective)) if weigh else table(objective)
    valid = rows[400:]
    settings = {"objective": objective, "metric": name, "num_leaves": 6, "learning_rate": 0.4}
    model = fit(rows[:400], valid, device=device, num_iterations=3, **settings)
    weight = valid.weight.astype(float) if weigh else None
    wanted = [expected(valid.y, raw_scores(model, valid.x, n), weight) for n in (1, 2, 3)]
    assert model.history == {"valid": {name: pytest.approx(wanted, rel=2e-6)}}


def ndcg(rows, scores, depth):
    """scikit-learn averages over ties too. It scores 0 where nothing is relevant, and we 1."""
    cut = rows.query_starts[1:-1]
    values = [
        metrics.ndcg_score([2.0**y - 1], [s], k=depth) if y.any() and len(y) > 1 else 1
        for y, s in zip(np.split(rows.y, cut), np.split(scores, cut), strict=True)
    ]
    weights = None if rows.weight is None else [w.mean() for w in np.split(rows.weight, cut)]
    return np.average(values, weights=weights)


@pytest.mark.parametrize("weigh", [False, True])
def test_ndcg_matches_scikit_learn_with_ties(device, weigh):
    rows = weighted(table("lambdarank", 800)) if weigh else table("lambdarank", 800)
    valid = rows[400:]
    valid.y[valid.query == valid.query[100]] = 0
    settings = {"objective": "lambdarank", "metric": ["ndcg@10", "ndcg"], "eval_at": [1, 1000]}
    model = fit(rows[:400], valid, device=device, num_iterations=2, num_leaves=4, **settings)
    assert list(model.history["valid"]) == ["ndcg@10", "ndcg@1", "ndcg@1000"]
    for depth in (10, 1, 1000):
        wanted = [ndcg(valid, raw_scores(model, valid.x, n), depth) for n in (1, 2)]
        assert model.history["valid"][f"ndcg@{depth}"] == pytest.approx(wanted, rel=1e-6)


@pytest.mark.parametrize("flip", [False, True])
def test_auc_is_right_whichever_class_is_rarer(device, flip):
    rows = weighted(table(rows=1500))
    rows = rows.but(y=(rows.y > 1) ^ flip)
    valid = rows[300:]
    model = fit(rows[:300], valid, device=device, objective="binary", metric="auc", num_leaves=4)
    wanted = metrics.roc_auc_score(valid.y, raw_scores(model, valid.x), sample_weight=valid.weight)
    assert model.history["valid"]["auc"][-1] == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("is_backwards", [False, True])
def test_ranked_metrics_hold_for_either_rarer_class_and_on_any_workers(device, flip, is_backwards):
    rows = weighted(table(rows=700))
    rows = rows.but(y=(rows.y > 1) ^ flip)
    valid = rows[300:].but(y=rows.y[300:] ^ is_backwards)
    names = ["average_precision", "ks", "r2", "brier"]
    settings = {"objective": "binary", "metric": names, "num_leaves": 4, "num_iterations": 2}
    model = fit(rows[:300], valid, device=device, **settings)
    scores, weight = raw_scores(model, valid.x), valid.weight.astype(float)
    precision = metrics.average_precision_score(valid.y, scores, sample_weight=weight)
    assert len(np.unique(scores)) < 20
    assert model.metrics["valid"]["average_precision"] == pytest.approx(precision, rel=1e-12)
    assert model.metrics["valid"]["ks"] == pytest.approx(widest_gap(valid.y, scores, weight), 1e-12)
    for own in fit_on_workers((1, 0, 3), rows[:300], valid, **settings):
        assert own.history == model.history


@pytest.mark.parametrize("name", ["average_precision", "ks", "r2", "brier", "mape"])
def test_early_stopping_keeps_each_metrics_best_round(name):
    objective = "gamma" if name == "mape" else "binary"
    rows, settings = table(objective), {"early_stopping_round": 3, "num_iterations": 60}
    model = fit(rows[:300], rows[300:], objective=objective, metric=name, **settings)
    curve = model.history["valid"][name]
    assert 1 < model.rounds == 1 + (np.argmin if name in ("brier", "mape") else np.argmax)(curve)


def test_r2_is_each_labels_own_and_keeps_its_digits_far_from_zero():
    rows = table(outputs=3)
    rows.y[:, 1] += 50_000
    rows.y[::4, 0], rows.y[400:, 2] = np.nan, 7
    model, valid = fit(rows[:400], rows[400:], metric="r2"), rows[400:]
    pairs = zip(valid.y.T.astype(float), model.predict(valid.x).T.astype(float), strict=True)
    each = [metrics.r2_score(y[y == y], own[y == y]) for y, own in pairs]
    assert each[2] == 0
    assert model.metrics["valid"]["r2"] == pytest.approx(np.mean(each), rel=1e-9)


def test_mape_warns_of_labels_of_zero_and_counts_them_as_scikit_learn_does():
    rows = table("poisson")
    with pytest.warns(tm.TreemillWarning, match="'mape' divides by labels that are 0"):
        model = fit(rows[:400], rows[400:], metric="mape")
    y, predicted = rows.y[400:].astype(float), model.predict(rows.x[400:]).astype(float)
    wanted = metrics.mean_absolute_percentage_error(y, predicted)
    assert model.metrics["valid"]["mape"] == pytest.approx(wanted)


def test_several_labels_are_judged_where_they_are_present(device):
    rows = table("binary", outputs=3)
    rows.y[::3, 1] = np.nan
    rows.y[400:, 2] = 0
    valid, names = rows[400:], ["binary_logloss", "auc"]
    model = fit(rows[:400], valid, device=device, objective="binary", metric=names, num_leaves=4)
    scores, present = raw_scores(model, valid.x), ~np.isnan(valid.y)
    areas = [
        metrics.roc_auc_score(valid.y[p, k], scores[p, k]) for k, p in enumerate(present.T[:2])
    ]
    assert {name: curve[-1] for name, curve in model.history["valid"].items()} == pytest.approx(
        {
            "binary_logloss": metrics.log_loss(valid.y[present], expit(scores[present])),
            "auc": np.mean(areas),
        }
    )


def test_the_order_of_validation_rows_changes_no_bit(device):
    rows = weighted(table("lambdarank", 900))
    valid = rows[300:]
    shuffled = valid[np.lexsort([np.random.default_rng(0).random(600), valid.query])]
    settings = {"objective": "lambdarank", "metric": ["ndcg@3", "auc", "l2"], "num_leaves": 3}
    history = fit(rows[:300], {"a": valid, "b": shuffled}, device=device, **settings).history
    assert history["a"] == history["b"]


def test_a_loss_sums_exactly_across_magnitudes(device):
    train, y = table(), np.array([2.0**50, *[2.0**-10] * 1023], np.float32)
    valid = Table(np.zeros((1024, 5), np.float32), y)
    settings = {"boost_from_average": False, "metric": "l1", "num_iterations": 1}
    with pytest.warns(tm.TreemillWarning, match="No tree has a split"):
        model = fit(train.but(y=train.y * 0), valid, device=device, **settings)
    assert model.history["valid"]["l1"] == [(2.0**50 + 1023 / 1024) / 1024]


def test_more_rounds_than_the_ledger_holds_keep_their_order():
    rows = table("binary", 300, outputs=64)
    settings = {"objective": "binary", "metric": ["auc", "l1"], "num_leaves": 2}
    lazy = fit(rows[:150], rows[150:], num_iterations=70, **settings)
    eager = fit(
        rows[:150], rows[150:], num_iterations=70, callbacks=lambda r: r.metrics, **settings
    )
    assert lazy.history == eager.history
    assert len(set(lazy.history["valid"]["l1"])) == 70


def test_auc_on_one_class_is_refused():
    rows = table("binary")
    with pytest.raises(tm.DataError, match=r"both positive and negative rows in .* 'valid'"):
        fit(rows, rows[rows.y == 1], objective="binary", metric="auc")


def test_a_metric_without_a_validation_set_warns():
    with pytest.warns(tm.TreemillWarning, match="without a validation set"):
        assert fit(table(), metric="l1").history == {}
