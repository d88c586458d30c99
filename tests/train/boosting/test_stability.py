"""At default settings, training neither diverges nor stalls."""

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

import treemill as tm
from tests.train.tables import Table, binned, fit, raw_scores, table

pytestmark = pytest.mark.filterwarnings("error::treemill.TreemillWarning")


def trained(x, y, weight=None, offset=None, query=None, **settings):
    rows = Table(np.float32(x), np.float32(y), weight, offset, query)
    return fit(rows, **{"num_iterations": 100} | settings)


@pytest.mark.parametrize(
    ("objective", "usual", "rare"),
    [("poisson", 0.01, 500), ("tweedie", 0.01, 500), ("gamma", 1e4, 1e-3), ("poisson", 1e-3, 1e9)],
)
def test_a_small_group_far_from_the_rest_gets_its_own_mean(objective, usual, rare):
    rng = np.random.default_rng(0)
    group = np.arange(20_040) < 40
    mean = np.where(group, rare, usual)
    y = mean * rng.gamma(50, 1 / 50, len(mean)) if objective == "gamma" else rng.poisson(mean)
    x = np.column_stack([group, rng.normal(size=len(y))])
    predicted = trained(x, y, objective=objective).predict(x)
    assert predicted[group].mean() == pytest.approx(rare, rel=0.1)


@pytest.mark.parametrize("strategy", ["auto", "multi_output_tree"])
def test_many_rare_classes_get_bounded_scores(strategy):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, 31) ** 2
    y = np.append(np.arange(30), rng.choice(30, 3970, p=shares / shares.sum()))
    x = rng.normal(size=(4000, 6)) + 0.5 * rng.normal(size=(30, 6))[y]
    model = trained(x, y, objective="multiclass", multi_strategy=strategy, num_iterations=60)
    assert abs(model.predict(x, raw=True)).max() < 40
    assert log_loss(y, model.predict(x)) < 0.7


def test_a_very_rare_positive_class_is_learned():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(240_000, 5))
    y = rng.random(len(x)) < 0.0002 * np.exp(1.5 * x[:, 0])
    model = trained(x[:40_000], y[:40_000], objective="binary")
    constant = log_loss(y[:40_000], np.full(40_000, y[:40_000].mean()))
    assert log_loss(y[:40_000], model.predict(x[:40_000])) < constant
    assert roc_auc_score(y[40_000:], model.predict(x[40_000:], raw=True)) > 0.69


def test_the_safeguard_leaves_healthy_leaves_alone_and_max_delta_step_replaces_it():
    healthy, settings = table("binary", 2000), {"objective": "binary", "num_iterations": 30}
    guarded, free = fit(healthy, **settings), fit(healthy, max_delta_step=1e9, **settings)
    np.testing.assert_allclose(raw_scores(guarded, healthy.x), raw_scores(free, healthy.x), 1e-6)
    rare = healthy.but(y=np.float32(healthy.x[:, 0] > 2.3))
    assert abs(fit(rare, **settings).forest.value).max() == 1
    assert abs(fit(rare, max_delta_step=1e9, **settings).forest.value).max() > 5


@pytest.mark.parametrize(
    ("settings", "sign", "expected"),
    [
        ({"objective": "quantile", "alpha": 0.9}, 1, 54),
        ({"objective": "quantile", "alpha": 0.1}, -1, -54),
        ({"objective": "regression_l1"}, 1, 52),
    ],
)
def test_a_region_below_a_cap_that_holds_most_labels_is_found(settings, sign, expected):
    x = np.random.default_rng(0).permutation(5000)[:, None] / 5000
    region = x[:, 0] < 0.1
    y = sign * np.where(region, 50 + np.arange(5000) % 5, 100)
    predicted = trained(x, y, **settings).predict(x)
    assert np.median(predicted[x[:, 0] < 0.09]) == pytest.approx(expected, abs=0.5)
    assert np.median(predicted[~region]) == sign * 100


def test_huber_fits_labels_far_larger_than_alpha(device):
    x = np.random.default_rng(0).random((400, 1))
    y = 1000 + 2000 * x[:, 0]
    model = trained(x, y, objective="huber", num_iterations=12, learning_rate=0.4, device=device)
    assert abs(model.predict(x) - y).mean() < 40


def test_huber_with_several_labels_says_that_alpha_holds_it_back():
    x = np.random.default_rng(0).random((400, 2))
    with pytest.warns(tm.TreemillWarning, match="Raise alpha"):
        trained(x, 1000 + 2000 * x, objective="huber")
    assert abs(trained(x, 3 * x, objective="huber").predict(x) - 3 * x).mean() < 0.2


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass", "lambdarank"])
def test_tiny_weights_train_as_large_ones_do(objective, device):
    rows = table(objective, 300, categories=(6,))
    weight = np.random.default_rng(0).uniform(0.5, 2, 300)
    settings = {"objective": objective, "num_iterations": 2, "num_leaves": 5, "device": device}
    tiny, tinier = (fit(rows.but(weight=weight * 2.0**e), **settings) for e in (-20, -60))
    assert tiny.forest.nodes > 5 * tiny.forest.trees
    if objective != "lambdarank":
        assert tiny.fingerprint == tinier.fingerprint
        np.testing.assert_allclose(tinier.forest.hessian, tiny.forest.hessian * 2.0**-40)


def test_penalties_keep_their_meaning_under_tiny_weights():
    rows, tiny = table(), 2.0**-30
    plain = fit(rows.but(weight=np.ones(600)), lambda_l2=50, lambda_l1=4)
    scaled = fit(rows.but(weight=np.full(600, tiny)), lambda_l2=50 * tiny, lambda_l1=4 * tiny)
    assert plain.fingerprint == scaled.fingerprint


def test_a_continued_run_scales_tiny_weights_as_one_run_does():
    data = binned(table("binary").but(weight=np.full(600, 1e-9)))
    first = tm.Train(objective="binary", num_iterations=3).run(data)
    more = tm.Train(objective="binary", num_iterations=3, init_model=first).run(data)
    assert more.fingerprint == tm.Train(objective="binary", num_iterations=6).run(data).fingerprint


LOSSES = {
    "regression": lambda s, y: (s - y) ** 2,
    "regression_l1": lambda s, y: abs(s - y),
    "quantile": lambda s, y: np.maximum(0.9 * (y - s), 0.1 * (s - y)),
    "huber": lambda s, y: np.where((d := abs(s - y)) < 0.9, d * d / 2, 0.9 * (d - 0.45)),
    "poisson": lambda s, y: np.exp(s) - y * s,
    "gamma": lambda s, y: y * np.exp(-s) + s,
    "tweedie": lambda s, y: 2 * np.exp(s / 2) + 2 * y * np.exp(-s / 2),
    "binary": lambda s, y: np.logaddexp(0, np.where(y > 0, -s, s)),
    "multiclass": lambda s, y: logsumexp(s, axis=1) - s[np.arange(len(y)), y.astype(int)],
}


def extreme_rows(objective, rng, rows=1500):
    """Column 0 decides the label, whose size, imbalance, weights and offsets are drawn wildly."""
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    high = x[:, 0] > np.quantile(x[:, 0], rng.choice([0.5, 0.9, 0.98]))
    noise, offset = rng.gamma(20, 1 / 20, rows), None
    if objective in ("binary", "multiclass", "lambdarank"):
        y = high & (rng.random(rows) < rng.choice([0.3, 1]))
        y = y * (1 + (x[:, 1] > 0) * (objective != "binary"))
        size = 1
    else:
        size = 10.0 ** rng.uniform(-12, 12)
        y = size * noise * np.where(high, 10.0 ** rng.uniform(0.5, 6), 1) ** rng.choice([-1, 1])
        if objective in ("poisson", "tweedie"):
            y *= high | (rng.random(rows) < rng.choice([0.05, 1]))
    weight = [
        None,
        np.full(rows, 10.0 ** rng.uniform(-15, 12)),
        10.0 ** rng.uniform(-3, 3, rows),
        (rng.random(rows) < 0.7) * 1.0,
    ][rng.integers(4)]
    if rng.random() < 0.5:
        unit = size if objective in ("regression", "regression_l1", "quantile", "huber") else 1
        shape = (rows, 3) if objective == "multiclass" else rows
        offset = np.float32(unit * rng.normal(rng.uniform(-30, 30), rng.choice([0.1, 2]), shape))
    query = np.arange(rows) // 50 if objective == "lambdarank" else None
    return Table(x, np.float32(y), weight, offset, query)


def best_constant_loss(loss, start, near):
    """The least that `loss` gets from one constant for each output, searching around ours."""
    if len(near) > 1:
        return minimize(lambda c: loss(start + c) / loss(start + near), near).fun * loss(
            start + near
        )
    step = abs(float(near[0])) / 100 or 1e-3
    found = minimize_scalar(lambda t: loss(start + near[0] + t * step), bracket=(-1, 1))
    return min(found.fun, loss(start + near[0]))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("objective", [*LOSSES, "lambdarank"])
def test_extreme_rows_give_finite_scores_that_beat_the_best_constant(objective, seed):
    rows = extreme_rows(objective, np.random.default_rng([seed, *objective.encode()]))
    model = fit(rows, objective=objective, num_iterations=100)
    raw = model.predict(rows.x, raw=True, offset=False).astype(float)
    start = np.zeros_like(raw) if rows.offset is None else rows.offset.astype(float)
    assert np.isfinite(raw).all()
    assert np.isfinite(model.predict(rows.x, offset=False if rows.offset is None else start)).all()
    if objective == "lambdarank":
        grades = rows.y.reshape(-1, 50)
        before, after = (ndcg_score(grades, s.reshape(-1, 50)) for s in (start, start + raw))
        assert after > before
        return

    def loss(scores):
        return np.average(LOSSES[objective](scores, rows.y.astype(float)), weights=rows.weight)

    assert loss(start + raw) < best_constant_loss(loss, start, model.base_scores.astype(float))


def test_a_flag_that_marks_one_row_in_a_hundred_thousand_is_found():
    flag = np.arange(2_000_000) % 100_000 == 0
    model = trained(flag[:, None], flag, objective="binary", num_iterations=20)
    assert model.predict(np.float32([[1]])) > 0.5
