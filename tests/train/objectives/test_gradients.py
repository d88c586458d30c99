"""Gradients against finite differences of each loss, and LambdaRank against a plain formula."""

import numpy as np
import pytest
from scipy.special import logsumexp

import treemill as tm
from tests.train.boosting import reference
from tests.train.tables import Table, fit, gradients_at, scored, table
from treemill.device import CPU, CUDA, to_host
from treemill.train.boosting.history import History
from treemill.train.objectives.table import OBJECTIVES

# Each row's loss, and by what the objective multiplies its second derivative (None: it takes 1).
LOSSES = {
    "regression": (lambda s, y: (s - y) ** 2 / 2, 1),
    "regression_l1": (lambda s, y: abs(s - y), None),
    "quantile": (lambda s, y: np.maximum(0.9 * (y - s), 0.1 * (s - y)), None),
    "huber": (lambda s, y: np.where(abs(s - y) < 0.9, (s - y) ** 2 / 2, 0.9 * abs(s - y)), None),
    "poisson": (lambda s, y: np.exp(s) - y * s, np.exp(0.7)),
    "gamma": (lambda s, y: y / np.exp(s) + s, 1),
    "tweedie": (lambda s, y: 2 * y * np.exp(-s / 2) + 2 * np.exp(s / 2), 1),
    "binary": (lambda s, y: np.logaddexp(0, s) - y * s, 1),
    "cross_entropy": (lambda s, y: np.logaddexp(0, s) - y * s, 1),
    "multiclass": (lambda s, y: logsumexp(s, axis=1) - s[np.arange(len(y)), y.astype(int)], 3 / 2),
}


@pytest.mark.parametrize("objective", LOSSES)
def test_gradients_match_finite_differences(device, objective):
    (loss, factor), rng, step = LOSSES[objective], np.random.default_rng(2), 1e-4
    rows = table(objective, 200).but(weight=rng.uniform(0.5, 2, 200).astype(np.float32))
    shape = (200, 3) if objective == "multiclass" else (200,)
    scores = rng.normal(0, 2, shape).astype(np.float32).astype(float)
    gradient, hessian = gradients_at(rows, scores, device, objective=objective).reshape(2, 200, -1)
    for output, nudge in enumerate(step * np.eye(gradient.shape[1])):
        below, at, above = (loss(scores + k * nudge, rows.y) * rows.weight for k in (-1, 0, 1))
        bend = factor * (above - 2 * at + below) / step**2 if factor else rows.weight
        np.testing.assert_allclose(gradient[:, output], (above - below) / 2 / step, 1e-5, 2e-6)
        np.testing.assert_allclose(hessian[:, output], bend, rtol=1e-4, atol=1e-5)


def test_a_confident_row_keeps_its_digits(device):
    scores, y = np.array([30.0, -30, 30, 1e30]), np.array([1.0, 0, 0, 0])
    rows = Table(np.zeros((4, 1), np.float32), y)
    gradient, hessian = gradients_at(rows, scores, device, objective="binary")
    np.testing.assert_allclose(gradient, [-np.exp(-30), np.exp(-30), 1, 1], rtol=1e-6)
    np.testing.assert_allclose(hessian[:3], np.exp(-30), rtol=1e-6)


@pytest.mark.parametrize("weigh", [False, True])
@pytest.mark.parametrize("alpha", [1e-9, 0.25, 0.5, 1 - 1e-9])
def test_the_base_score_is_the_exact_weighted_quantile(device, alpha, weigh):
    rng = np.random.default_rng(3)
    y = (rng.standard_normal(40_000) * 10.0 ** rng.integers(-20, 20, 40_000)).astype(np.float32)
    weight = rng.integers(0, 4, len(y)).astype(float) if weigh else None
    rows = Table(np.zeros((len(y), 1), np.float32), y, weight)
    problem, view = scored(rows, 0 * y, device, objective="quantile", alpha=alpha)
    found = problem.base_scores(view)
    assert found.tolist() == [np.quantile(y, alpha, weights=weight, method="inverted_cdf")]


def queries(sizes, seed=0):
    rng, query = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    x = rng.standard_normal((len(query), 2)).astype(np.float32)
    return Table(x, np.floor(x[:, 0] + rng.random(len(x))).clip(0, 4), query=query)


SIZES = [1, 2, 31, 33, 50, 64, 65, 128, 129, 257, 513, 1500, 2049]


@pytest.mark.parametrize("norm", [True, False])
@pytest.mark.parametrize("top", [1, 30, 140])
@pytest.mark.parametrize("distinct", [1, 5, 10**6])
def test_lambdas_match_the_formula_at_any_size_and_with_ties(device, distinct, top, norm):
    rows = queries(SIZES)
    scores = (np.random.default_rng(1).integers(distinct, size=len(rows.y)) / distinct).astype("f4")
    settings = dict(objective="lambdarank", lambdarank_truncation_level=top, lambdarank_norm=norm)
    found = gradients_at(rows, scores, device, **settings)
    wanted = reference.derivatives(tm.Train(**settings), scores[:, None].astype(float), rows)
    np.testing.assert_allclose(found, np.squeeze(wanted), rtol=2e-4, atol=2e-6)
    np.testing.assert_array_equal(found, gradients_at(rows, scores, "cpu", **settings))


def test_scores_as_far_apart_as_the_damping_constant_give_no_nan(device):
    rows, scores = queries([3]).but(y=np.array([0.0, 2, 1])), np.array([0.01, 0, -0.01], "f4")
    found = gradients_at(rows, scores, device, objective="lambdarank")
    wanted = reference.derivatives(tm.Train("lambdarank"), scores[:, None].astype(float), rows)
    np.testing.assert_allclose(found, np.squeeze(wanted), rtol=1e-5)


def test_a_query_with_nothing_relevant_has_no_gradient(device):
    rows = queries([40, 40, 1])
    rows.y[:40] = 0
    found = gradients_at(rows, rows.x[:, 1], device, objective="lambdarank")
    assert not found[:, :40].any() and not found[:, 80].any()
    assert np.isfinite(found).all() and found[:, 40:80].all()


@pytest.mark.gpu
def test_metrics_have_the_same_bits_on_both_devices():
    rows = queries(SIZES)
    rows = rows.but(weight=abs(rows.x[:, 1]))

    def curves(device):
        names = ["ndcg@10", "ndcg@300", "auc", "rmse", "huber"]
        problem, view = scored(
            rows, rows.x.sum(1).round(1), device, objective="lambdarank", metric=names
        )
        history = History({"valid": problem.metrics(view)}, view.worker)
        history.measure()
        return history.settle(), to_host(view.scores).tolist()

    assert curves("cuda") == curves("cpu")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "sizes",
    [
        [1, 1, 2] * 1200,
        [2047, 2, 2047, 2048, 1],
        [2047, 14_338, 3],
        [7, 40_000, 9],
        [16_384],
        [16_385],
    ],
    ids=lambda sizes: str(sizes[:3]),
)
@pytest.mark.parametrize("decimals", [0, 6])
def test_the_gpu_ranks_queries_alike_wherever_its_tiles_cut_them(sizes, decimals):
    rows = queries(sizes)
    scores, settings = rows.x[:, 1].round(decimals), {"lambdarank_truncation_level": 2}
    on_gpu, on_cpu = (
        gradients_at(rows, scores, device, objective="lambdarank", **settings)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_array_equal(on_gpu, on_cpu)


@pytest.mark.timeout(60)  # Work that is cubic in a query's rows would take far longer.
def test_queries_of_any_size_train(device):
    rows = queries([1, 50, 1500, 2049, 20_000])
    settings = {"objective": "lambdarank", "metric": "ndcg@10", "min_data_in_leaf": 5}
    model = fit(rows, rows, device=device, num_iterations=3, num_leaves=8, **settings)
    first, second, third = model.history["valid"]["ndcg@10"]
    assert 0.28 < first < second < third <= 1  # Equal scores would give 0.28.


def test_a_grade_of_45_is_refused_unless_it_has_a_gain(device):
    rows = queries([3, 60])
    rows.y[:3] = 0, 20, 45
    with pytest.raises(tm.DataError, match=r"'y' is 45 in row 2 .* from 0 to 30.*label_gain"):
        fit(rows, device=device, objective="lambdarank")
    settings = {"objective": "lambdarank", "label_gain": 2.0 ** np.arange(46) - 1}
    history = fit(rows, rows, device=device, min_data_in_leaf=1, num_leaves=8, **settings).history
    assert all(0 <= value <= 1 for curve in history["valid"].values() for value in curve)
    assert history["valid"]["ndcg@3"][-1] > 0.9


def test_ranking_without_queries_is_refused():
    with pytest.raises(tm.ConfigError, match="'lambdarank' needs queries"):
        fit(table("poisson"), objective="lambdarank")
    with pytest.raises(tm.ConfigError, match=r"'ndcg@5' needs queries, and .* 'valid' has none"):
        fit(table("binary"), table("binary"), objective="binary", metric="ndcg@5")


@pytest.mark.gpu
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "name", sorted(set(OBJECTIVES) - {"multiclass", "lambdarank", "cox", "aft"})
)
def test_each_loss_gives_both_devices_the_same_derivatives_with_missing_labels(name, weighted):
    scores, labels, weights = np.random.default_rng(0).random((3, 700), np.float32)
    labels[::7] = np.nan

    def derivatives(device):
        native, out = device.native, device.xp.empty((2, 700), np.float32)
        arrays = device.put(scores), device.put(labels), device.put(weights) if weighted else None
        loss = native.Loss(OBJECTIVES[name].loss.name, "identity", 0.5)
        rows = native.LabelledRows(700, 1, *arrays, 1)
        arrays = native.GradientArrays(1, out[0], out[1])
        native.fill_gradients([native.GradientTask(loss, rows, arrays)])
        return to_host(out)

    on_cpu = derivatives(CPU)
    assert not on_cpu[:, ::7].any() and on_cpu[0, 1::7].all()
    np.testing.assert_array_equal(derivatives(CUDA), on_cpu)
