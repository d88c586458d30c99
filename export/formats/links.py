"""What the LightGBM and Treelite writers share."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from treemill.errors import ConfigError, TreemillWarning
from treemill.train.model.engines import Link
from treemill.train.model.forest import Forest
from treemill.train.model.model import Model

LOST_LINK = (
    "LightGBM and Treelite cannot apply exp to several outputs, so models exported to them, and "
    "to Triton, give raw scores; take exp of each output to get the prediction."
)


def standalone(forest: Forest, base_scores: NDArray[np.float32]) -> Forest:
    """Return at least one round of trees, the first of which holds the base scores.

    LightGBM has no base score, older FIL refuses unequal ones, and nvForest refuses no trees.
    Adding in float32 is the first step of our own sum, so no bit changes.
    """
    first_round = base_scores.reshape(-1, forest.width)
    if not forest.trees:
        forest = Forest.of_leaves(np.zeros_like(first_round))
    sizes = np.diff(forest.tree_starts[: len(first_round) + 1])
    value = forest.value.copy()
    value[: sizes.sum()] += np.repeat(first_round, sizes, axis=0)
    return replace(forest, value=value)


def exported_link(model: Model) -> Link:
    """Return the model's link if LightGBM and Treelite can apply it, and otherwise none."""
    return "identity" if model.link == "exp" and model.outputs > 1 else model.link


def warn_of_lost_link(model: Model) -> None:
    """Warn if the exported model will give raw scores."""
    if exported_link(model) != model.link:
        warnings.warn(LOST_LINK, TreemillWarning, stacklevel=3)


def check_is_model(model: object, function: str) -> None:
    """Refuse anything but a model."""
    if not isinstance(model, Model):
        raise ConfigError(
            f"{function} takes a Model, but was given a {type(model).__name__}; "
            "pass Train's result, bundle.model or tm.load(path)."
        )
    model.validate()
