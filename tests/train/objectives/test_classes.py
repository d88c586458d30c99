import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

import treemill as tm
from tests.train.tables import fit, table


def trained(x, y, weight=None, **settings):
    bins = tm.Bin().run(tm.Read(x, label=y, weight=weight).run())
    return tm.Train(**{"objective": "binary", "num_iterations": 3} | settings).run(bins)


def test_positive_class_takes_the_chance_and_scale_pos_weight():
    rows = table("binary")
    words, settings = np.where(rows.y, "bad", "good"), {"scale_pos_weight": 4}
    model = trained(rows.x, words, positive_class="bad", **settings)
    assert model.classes == ("good", "bad")
    np.testing.assert_array_equal(
        model.predict(rows.x), trained(rows.x, rows.y, **settings).predict(rows.x)
    )
    judge = tm.Evaluate(
        rows.x, label=words, metric="average_precision", baseline=trained(rows.x, words)
    )
    found = judge.run(trained(rows.x, words, positive_class="bad", num_iterations=20)).evaluation
    same = trained(rows.x, words, positive_class="bad").evaluate(
        rows.x, label=words, metric=list(found)
    )
    assert found.baseline == pytest.approx(same, rel=1e-3)


@pytest.mark.parametrize("given", ["balanced", {0: 3, 2: 0.5}, {"0": 3, "2": 0.5}], ids=str)
def test_class_weights_multiply_the_training_rows_own(given):
    rows = table("multiclass")
    own = np.random.default_rng(0).integers(1, 4, len(rows.y))
    by_class = compute_sample_weight(
        given if given == "balanced" else {0: 3, 2: 0.5}, rows.y.astype(int)
    )
    model = trained(rows.x, rows.y, own, objective="multiclass", class_weight=given)
    assert (
        model.fingerprint
        == trained(rows.x, rows.y, own * by_class, objective="multiclass").fingerprint
    )
    judged = fit(rows, rows, objective="multiclass", class_weight=given, num_iterations=2)
    assert judged.metrics["valid"] == pytest.approx(judged.evaluate(rows.x, label=rows.y))


def test_cross_entropy_is_binary_on_whole_labels_and_fits_the_mean_of_others():
    rows = table("binary")
    soft, hard = (
        fit(rows, rows, objective=own, num_iterations=3) for own in ("cross_entropy", "binary")
    )
    np.testing.assert_allclose(soft.predict(rows.x), hard.predict(rows.x), 1e-5)
    assert soft.metrics["valid"]["cross_entropy"] == pytest.approx(
        hard.metrics["valid"]["binary_logloss"]
    )
    rows = table("cross_entropy")
    model = fit(rows, rows, objective="cross_entropy")
    y, p = rows.y.astype(float), model.predict(rows.x).astype(float)
    assert p.mean() == pytest.approx(y.mean(), abs=0.005) and model.classes is None
    wanted = -(y * np.log(p) + (1 - y) * np.log(1 - p)).mean()
    assert model.metrics["valid"]["cross_entropy"] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["a", "b"], {"positive_class": "c"}, "positive_class names 'c', and the classes are 'a'"),
        (["a", "b"], {"class_weight": {"c": 2}}, "class_weight names 'c'"),
        ([[0, 1], [1, 0]], {"class_weight": "balanced"}, "needs one label of classes"),
        ([0, 1], {"objective": "regression", "class_weight": "balanced"}, "no effect"),
        ([0.5, 1.5], {"objective": "cross_entropy"}, "is 1.5 in row 1.*from 0 to 1"),
    ],
)
def test_faults_are_named(labels, settings, message):
    with pytest.raises(tm.TreemillError, match=message):
        trained(np.zeros((2, 1)), np.array(labels), **settings)
