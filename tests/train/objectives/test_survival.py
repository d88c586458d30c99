import numpy as np
import pytest
from scipy import stats

import treemill as tm
from tests.train.frames import BIN, frame, read
from tests.train.tables import Table, fit, gradients_at, raw_scores, table
from treemill.train.objectives.concordance import concordance

NOISE = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def partial_likelihood(scores, y, weight):
    time, event = y.T
    at_risk = (time[None, :] >= time[:, None]) @ (weight * np.exp(scores))
    return (weight * event * (np.log(at_risk) - scores)).sum()


def lifetime_losses(scores, y, noise, scale):
    lower, upper = (
        np.nan_to_num(y[:, 0].astype(float)),
        np.nan_to_num(y[:, 1].astype(float), nan=np.inf, posinf=np.inf),
    )
    with np.errstate(all="ignore"):
        low, high = ((np.log(own) - scores) / scale for own in (lower, upper))
        between = np.where(
            low > 0, noise.sf(low) - noise.sf(high), noise.cdf(high) - noise.cdf(low)
        )
        return -np.where(lower == upper, noise.logpdf(low) - np.log(scale * lower), np.log(between))


def every_kind_of_bounds(rows):
    random = np.random.default_rng(0)
    time, kind = np.exp(random.normal(size=rows)), np.arange(rows) % 6
    lower = np.choose(kind, [time, time, time, 0, np.nan, time])
    upper = np.choose(kind, [time, np.inf, np.nan, time, time, time * 1.5])
    return Table(random.normal(size=(rows, 1)).astype("f4"), np.float32([lower, upper]).T)


@pytest.mark.parametrize("weigh", [False, True])
def test_cox_gradients_match_finite_differences_with_ties(device, weigh):
    rows, random, step = table("cox", 700), np.random.default_rng(1), 1e-2
    rows.y[:500, 0] += random.random(500)  # More distinct times than one chunk holds.
    weight = random.integers(0, 4, 700) / 2 if weigh else np.ones(700)
    rows, scores = rows.but(weight=weight if weigh else None), random.normal(size=700).astype("f4")
    gradient, hessian = gradients_at(rows, scores, device, objective="cox")
    for row in range(0, 700, 50):
        nudged = (scores + k * step * (np.arange(700) == row) for k in (-1, 0, 1))
        below, at, above = (partial_likelihood(own, rows.y, weight) for own in nudged)
        assert gradient[row] == pytest.approx((above - below) / 2 / step, rel=1e-3, abs=1e-4)
        assert hessian[row] == pytest.approx((above - 2 * at + below) / step**2, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("noise", NOISE)
def test_aft_gradients_match_finite_differences_for_every_kind_of_bounds(device, noise):
    rows, step = every_kind_of_bounds(600), 1e-4
    scores = np.random.default_rng(1).normal(size=600).astype("f4").astype(float)
    settings = {"aft_loss_distribution": noise, "aft_loss_distribution_scale": 0.8}
    gradient, hessian = gradients_at(rows, scores, device, objective="aft", **settings)
    below, at, above = (
        lifetime_losses(scores + k * step, rows.y, NOISE[noise], 0.8) for k in (-1, 0, 1)
    )
    np.testing.assert_allclose(gradient, (above - below) / 2 / step, 1e-5, 1e-7)
    np.testing.assert_allclose(
        hessian, np.maximum((above - 2 * at + below) / step**2, 1e-4), 1e-3, 1e-5
    )


@pytest.mark.parametrize("noise", NOISE)
def test_aft_finds_its_level_at_any_scale_and_bears_far_outliers(noise):
    rows = every_kind_of_bounds(600)
    rows.y[:] *= 1e9
    settings = {"objective": "aft", "aft_loss_distribution": noise, "num_iterations": 2}
    model = fit(rows, rows, **settings)
    assert model.base_scores[0] == pytest.approx(np.log(1e9), abs=1)
    wanted = lifetime_losses(raw_scores(model, rows.x), rows.y, NOISE[noise], 1).mean()
    assert model.metrics["valid"]["aft"] == pytest.approx(wanted)
    rows.y[:6] *= 1e20
    assert np.isfinite(
        fit(rows, rows, aft_loss_distribution_scale=0.05, **settings).metrics["valid"]["aft"]
    )


def by_every_pair(lower, upper, later, weight):
    is_before = (upper[:, None] < lower) | ((upper[:, None] == lower) & (lower < upper))
    pairs = is_before * weight[:, None] * weight
    return (pairs * (np.sign(later - later[:, None]) + 1) / 2).sum() / pairs.sum()


@pytest.mark.parametrize("rows", [2, 31, 32, 200])
def test_concordance_counts_every_pair_whose_order_is_known(rows):
    lower, more, later, weight = np.random.default_rng(rows).integers(1, 6, (4, rows)).astype(float)
    lower[:2], more[0] = (0.5, 7), 1
    upper = lower + np.array([0, 0, 0, 2, np.inf, np.inf])[more.astype(int)]
    assert concordance(lower, upper, later, weight) == pytest.approx(
        by_every_pair(lower, upper, later, weight)
    )
    assert np.isnan(concordance(lower, lower + np.inf, later, None))


@pytest.mark.parametrize("objective", ["cox", "aft"])
def test_it_learns_and_its_metrics_are_right(device, objective):
    rows = table(objective, 700)
    valid, names = rows[400:], [objective, "concordance"]
    model = fit(
        rows[:400],
        valid,
        device=device,
        objective=objective,
        metric=names,
        num_iterations=9,
        num_leaves=5,
    )
    time, scores, found = valid.y[:, 0], raw_scores(model, valid.x), model.metrics["valid"]
    upper = np.where(valid.y[:, 1], time, np.inf) if objective == "cox" else valid.y[:, 1]
    later = scores if objective == "aft" else -scores
    assert (
        0.7 < found["concordance"] == pytest.approx(by_every_pair(time, upper, later, np.ones(300)))
    )
    if objective == "cox":
        wanted = partial_likelihood(scores, valid.y, np.ones(300)) / valid.y[:, 1].sum()
        assert found["cox"] == pytest.approx(wanted)


@pytest.mark.parametrize("objective", ["cox", "aft"])
def test_a_whole_job_is_evaluated_reported_and_served(objective, tmp_path):
    rows = frame(objective)
    train = tm.Train(objective=objective, num_iterations=3, category_statistics=True)
    export = tm.Export(tmp_path / "out", formats=["lightgbm", "treelite", "onnx", "report"])
    judge = tm.Evaluate(rows, require={"concordance": 0.6})
    model = tm.Pipeline(read(rows), BIN, train, judge, export).run(device="cpu").model
    assert model.predict(rows).shape == (400,) and list(model.evaluation) == [
        objective,
        "concordance",
    ]
    low, _, high = (own.y[10] for own in model.evaluation.review.plots[0].series)
    assert (low > high) == (objective == "cox")
    assert "highest third of predictions" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("objective", "labels", "settings", "message"),
    [
        ("cox", [[1], [2]], {}, r"label=\[time, event\]"),
        ("cox", [[1, 1], [0, 5]], {}, "is 5 in row 1.*an event of 1"),
        ("cox", [[np.nan, 1], [2, 1]], {}, "is nan in row 0"),
        ("cox", [[1, 0], [2, 0]], {}, "is censored"),
        ("cox", [[1, 1], [2, 0]], {"metric": "auc"}, "choose among cox, concordance"),
        ("aft", [[1, 1], [3, 2]], {}, "is 2 in row 1.*upper bound"),
        ("aft", [[1, np.inf], [3, np.nan]], {}, "is censored"),
        ("regression", [[1, 1], [3, np.inf]], {}, "is inf in row 1.*must be finite"),
        ("poisson", [[1], [2]], {"metric": "concordance"}, "cannot judge 'poisson'"),
    ],
)
def test_wrong_labels_and_metrics_are_refused(objective, labels, settings, message):
    with pytest.raises(tm.TreemillError, match=message):
        source = tm.Read(np.zeros((2, 1)), label=np.array(labels, float))
        tm.Pipeline(source, tm.Bin(), tm.Train(objective=objective, **settings)).run()


def test_your_own_objective_may_have_other_outputs_than_labels():
    def log_time(scores, data):
        return scores - np.log(data.labels[:, 0]), np.ones_like(scores)

    rows = table("cox")
    model = fit(rows, objective=log_time, num_outputs=1)
    plain = fit(rows.but(y=np.log(rows.y[:, 0])), boost_from_average=False)
    np.testing.assert_allclose(model.predict(rows.x), plain.predict(rows.x), atol=1e-5)
    with pytest.raises(tm.ConfigError, match="needs a label for each output"):
        fit(rows, rows, objective=log_time, num_outputs=1, metric="l2")
