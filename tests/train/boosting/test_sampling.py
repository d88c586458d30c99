import numpy as np
import pytest

import treemill as tm
from tests.train.frames import frame, read
from tests.train.sweep import assert_same_model
from tests.train.tables import fit, fit_on_workers, raw_scores, scored, table
from treemill.device import to_host
from treemill.train.boosting.sampling import GradientSampler
from treemill.train.sets.scored import GradientPair

GOSS = {"data_sample_strategy": "goss", "learning_rate": 0.5}


def sampled(gradient, device, round=5):
    """Return which rows are chosen, and the weights that they are given."""
    rows = table(rows=len(gradient))
    _, own = scored(rows, np.zeros(len(gradient)), device)
    pair, put = GradientPair(own, 1), own.worker.device.put
    pair.assign(put(np.float32([gradient])), put(np.ones((1, len(gradient)), np.float32)), "")
    sampler = GradientSampler(tm.Train(**GOSS), own, pair)
    sampler.sample(round)
    np.testing.assert_array_equal(
        to_host(pair.gradient), to_host(pair.hessian) * np.float32(gradient)
    )
    return to_host(sampler.chosen) == 1, to_host(pair.hessian)[0]


def test_the_largest_fifth_is_kept_and_a_tenth_stands_for_the_rest(device):
    gradient = np.random.default_rng(0).normal(size=4000)
    chosen, weights = sampled(gradient, device)
    is_top = np.abs(gradient) > np.quantile(np.abs(gradient), 0.8)
    assert chosen[is_top].all() and (weights[is_top] == 1).all()
    assert (weights[chosen & ~is_top] == 8).all()
    assert (chosen & ~is_top).sum() == pytest.approx(400, abs=60)
    assert (sampled(gradient, device, round=6)[0] != chosen).any()
    assert sampled(gradient, device, round=1)[0].all()


@pytest.mark.parametrize("sizes", [[1], [1, 2], [0] * 9 + [1], range(1000)], ids=len)
def test_ties_and_probes_keep_the_shares_and_the_total_weight(sizes):
    chosen, weights = sampled(np.resize(list(sizes), 50_000), "cpu")
    assert chosen.mean() == pytest.approx(0.3, abs=0.02)
    assert weights[chosen].sum() == pytest.approx(50_000, rel=0.04)


def test_workers_and_resuming_change_nothing(device):
    rows, settings = table("binary", 5000), GOSS | {"objective": "binary", "num_leaves": 4}
    whole = fit(rows, device=device, num_iterations=4, **settings)
    assert whole.forest.count[whole.forest.tree_starts[-2]] == pytest.approx(1500, abs=150)
    for model in fit_on_workers((2, 0, 1), rows, num_iterations=4, **settings):
        assert_same_model(model, whole)
    begun = fit(rows, num_iterations=3, **settings)
    assert (
        fit(rows, num_iterations=1, init_model=begun, **settings).fingerprint == whole.fingerprint
    )


def test_it_learns_as_well_as_lightgbms():
    lightgbm = pytest.importorskip("lightgbm")
    rows, settings = table(rows=12_000), {"data_sample_strategy": "goss", "num_iterations": 60}
    train, test = rows[:8000], rows[8000:]
    theirs = lightgbm.train(
        settings | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(train.x, train.y)
    )
    ours = raw_scores(fit(train, **settings), test.x)
    assert np.std(ours - test.y) < 1.02 * np.std(theirs.predict(test.x) - test.y)


def test_tune_leaves_the_sampling_to_it():
    model = tm.Tune(data_sample_strategy="goss", trials=2, max_trees=30).run(read(frame()).run())
    assert "bagging_fraction" not in model.trials.column_names


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (GOSS | {"bagging_fraction": 0.5}, "leave bagging_fraction out"),
        (GOSS | {"top_rate": 0.6, "other_rate": 0.5}, "keep to 1 in all"),
        ({"top_rate": 0.3}, "need data_sample_strategy"),
    ],
)
def test_settings_that_contradict_it_are_refused(settings, message):
    with pytest.raises(tm.ConfigError, match=message):
        tm.Train(**settings)


@pytest.mark.parametrize("alpha", [0.9, [0.1, 0.9]], ids=str)
def test_quantiles_stay_those_of_all_rows(alpha, device):
    rows = table(rows=6000)
    settings = {"objective": "quantile", "alpha": alpha, "num_leaves": 3, "num_iterations": 12}
    predicted = fit(rows, device=device, **GOSS, **settings).predict(rows.x).reshape(6000, -1)
    assert (rows.y[:, None] <= predicted).mean(axis=0) == pytest.approx(np.ravel(alpha), abs=0.02)
