"""A trained model."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from treemill.ingest.binned import Cuts
from treemill.ingest.schema import Schema
from treemill.train.forest import Forest

Link = Literal["identity", "sigmoid", "softmax", "exp"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """Trees, with the schema that encodes their input.

    A raw score starts at the base score and adds each tree's leaf in order, in float32.
    """

    schema: Schema
    cuts: Cuts
    forest: Forest
    base_scores: NDArray[np.float32]
    """One for each output."""
    objective: str
    """A built-in objective's name, or 'custom'."""
    link: Link
    """What turns raw scores into predictions."""
    classes: tuple[str | int | float | bool, ...] | None = None
    """For `multiclass`, each output's class; for one-label `binary`, the negative and positive."""
    parameters: dict[str, Any] = field(default_factory=dict)
    """The settings of `Train`, as plain values."""
    history: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Each validation set's metrics by round, rounds after the best one included."""
