"""A trained model."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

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

    @property
    def outputs(self) -> int:
        """How many scores a row gets."""
        return len(self.base_scores)

    @property
    def trees_per_round(self) -> int:
        """One with vector leaves, otherwise one for each output."""
        return self.outputs // self.forest.width

    @property
    def rounds(self) -> int:
        """How many rounds of boosting the model holds."""
        return self.forest.trees // self.trees_per_round

    def first_rounds(self, rounds: int) -> Self:
        """Return the model as it was after `rounds` rounds, with the whole history."""
        return replace(self, forest=self.forest.slice(0, rounds * self.trees_per_round))

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of what decides a prediction: never column names or storage types."""
        forest = self.forest
        numeric = ~forest.is_leaf & ~forest.is_categorical
        thresholds = forest.threshold[numeric]
        sizes = [forest.trees, *forest.value.shape, len(forest.categories), self.outputs]
        meaning = [self.objective, self.link, self.classes, self.schema.identity(), sizes]
        digest = hashlib.sha256(json.dumps(meaning).encode())
        # Depth-first features fix the trees' shapes. NaN has many bit patterns, so one is chosen.
        for array, dtype in (
            (self.base_scores, "<f4"),
            (forest.feature, "<i4"),
            (np.where(np.isnan(thresholds), np.nan, thresholds), "<f4"),
            (forest.missing_left[numeric], "u1"),
            (forest.category_starts, "<i8"),
            (forest.categories, "<i4"),
            (forest.value[forest.is_leaf], "<f4"),
        ):
            digest.update(np.asarray(array, dtype).tobytes())
        return digest.hexdigest()
