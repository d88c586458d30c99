from dataclasses import replace

import numpy as np
import pytest

from tests.train.random_models import forest_of, leaf, random_model, split
from treemill.train.model.forest import Forest

TREE = split(0, split(1, leaf(1), leaf(2), categories=[0, 3]), leaf(3), threshold=0.5)


def assert_equal(one, other):
    np.testing.assert_equal(one.to_arrays(), other.to_arrays())


@pytest.mark.parametrize("kind", ["regression", "targets-vector"])
def test_slices_join_back_into_the_forest(kind):
    forest = random_model(kind).forest
    parts = [forest.slice(0, 2), forest.slice(2, 2), Forest.empty(forest.width), forest.slice(2, 7)]
    for part in parts:
        part.validate()
    assert [part.trees for part in parts] == [2, 0, 0, 5]
    assert_equal(Forest.concatenate(parts), forest)


def test_a_slice_is_the_trees_on_their_own():
    assert_equal(forest_of([TREE, leaf(4), TREE]).slice(1, 3), forest_of([leaf(4), TREE]))


@pytest.mark.parametrize(
    ("name", "values", "problem"),
    [
        ("right", [3, 3, 0, 0, 0], "depth-first"),
        ("right", [0, 3, 0, 0, 0], "depth-first"),
        ("right", [9, 3, 0, 0, 0], "depth-first"),
        ("feature", [0, 1, -1, -1, 0], "incomplete"),
        ("feature", [-1, 1, 0, -1, -1], "incomplete"),
        ("feature", [0, 1, -1, -2, -1], "negative"),
        ("feature", [0, 1, -1], "length"),
        ("tree_starts", [0, 4], "tree_starts"),
        ("tree_starts", [0, 0, 5], "tree_starts"),
        ("tree_starts", [0, 3, 5], "incomplete"),
        ("categories", [3, 0], "out of order"),
        ("categories", [-1, 3], "out of order"),
        ("category_starts", [0, 0, 0, 2, 2, 2], "misplaced"),
        ("missing_left", [False, True, False, False, False], "misplaced"),
        ("threshold", [np.nan, 0, 0, 0, 0], "every row right"),
        ("threshold", [np.inf, 0, 0, 0, 0], "left"),
        ("value", [[0], [0], [np.inf], [0], [0]], "finite"),
    ],
)
def test_malformed_trees_are_refused(name, values, problem):
    forest = forest_of([TREE])
    with pytest.raises(ValueError, match=problem):
        replace(forest, **{name: np.array(values, getattr(forest, name).dtype)}).validate()
