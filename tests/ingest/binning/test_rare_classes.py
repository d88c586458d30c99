"""A validation fraction never takes a class from training."""

import numpy as np
import pytest

import treemill as tm
from tests.ingest.reading import binned
from treemill.device import CPU, to_host
from treemill.ingest.dataset.holdouts import held_out

ROWS = 400
X = np.random.default_rng(0).normal(size=(ROWS, 2))
HELD = np.flatnonzero(held_out(CPU, range(ROWS), 0.2))


@pytest.mark.parametrize(
    ("usual", "rare"), [([0, 1], 2), (["a", "b"], "c"), ([False], True), ([10.0, 20.0], -70.0)]
)
def test_the_first_row_of_a_class_that_is_all_held_out_is_trained_on(usual, rare, device):
    y = np.resize(usual, ROWS)
    y[HELD[[3, 9]]] = rare
    data = binned(X, label=y, valid={"one": 0.1, "other": 0.1}, device=device)
    assert data.train.total_rows == ROWS - len(HELD) + 1
    assert sum(rows.total_rows for rows in data.valid.values()) == len(HELD) - 1
    model = tm.Train(objective="multiclass", num_iterations=1, num_leaves=2).run(data)
    assert model.classes == tuple(sorted([*usual, rare]))


def test_an_estimator_fits_wherever_the_one_row_of_a_class_lies():
    for row in range(40):
        y = np.where(np.arange(ROWS) == row, 1000, np.arange(ROWS) % 70 * 3)
        fitted = tm.TreemillClassifier(num_iterations=1, num_leaves=2, validation_fraction=0.2)
        assert 1000 in fitted.fit(X, y).classes_


def test_with_queries_the_whole_query_is_trained_on():
    query = np.arange(ROWS) // 4
    y = np.where(np.arange(ROWS) == 4 * HELD[0] + 1, "rare", "usual")
    plain = binned(X, label=np.zeros(ROWS), query=query, valid=0.2)
    assert binned(X, label=y, query=query, valid=0.2).train.total_rows == plain.train.total_rows + 4


def test_a_row_that_a_filter_drops_does_not_stand_for_its_class():
    y = np.resize([0, 1], ROWS)
    y[HELD[:2]] = 2
    rows = {"x": np.arange(ROWS), "y": y}
    data = binned(rows, tm.Transform(filter=f"x <> {HELD[0]}"), valid=0.2)
    assert (to_host(data.train.labels) == 2).sum() == 1


@pytest.mark.parametrize("y", [np.arange(ROWS), np.arange(ROWS) % 80 * 7, np.arange(ROWS) % 3 / 2])
def test_the_outliers_of_a_regression_stay_held_out(y):
    y = y.copy()
    y[HELD[0]] = 5000
    assert binned(X, label=y, valid=0.2).valid["valid"].total_rows == len(HELD)
