"""SHAP values: the engines that find them, and the prediction that asks for them."""

from typing import ClassVar, Self

import numpy as np

from treemill.device import Array, Device
from treemill.gpu_memory import piece_bytes
from treemill.train.model.contents import ModelContents
from treemill.train.model.engines import EngineInput, NativeEngine
from treemill.train.model.prediction import Prediction

_PIECE_BYTES = 512 << 20  # A row's results can be far larger than the row.
_COPIES = 4  # The results, their sums at twice the size, and the rows by column.


class ShapEngine(NativeEngine):
    """The native engine, with the tables that SHAP values need."""

    interactions: ClassVar[bool] = False

    def __init__(self, model: EngineInput, device: Device) -> None:
        owners = model.column_owners
        super().__init__(model.forest, model.base_scores, len(owners), device)
        features = 1 + max(map(max, owners))
        self._shape = _row_shape(len(model.base_scores), features, self.interactions)
        self._explainer = device.native.Explainer(
            model.forest, model.base_scores.tolist(), owners, features, self.interactions
        )

    @classmethod
    def of(cls, model: EngineInput, device: Device) -> Self:
        return cls(model, device)

    def explain(self, matrix: Array, rounds: range) -> Array:
        """Return the values for an encoded matrix, as (rows, outputs, features + 1, ...)."""
        results = self.device.xp.empty((len(matrix), *self._shape), np.float32)
        self._explainer.explain(matrix, *self.trees(rounds), results)
        return results


class InteractionEngine(ShapEngine):
    """Divides each feature's value among its pairs, and so has an axis more."""

    interactions = True


def explaining(
    model: ModelContents, rounds: range, interactions: bool = False
) -> Prediction[ShapEngine]:
    """Return the prediction of a model's SHAP values, with each row's on one line."""
    width = int(np.prod(_row_shape(model.outputs, len(model.schema.features), interactions)))
    return Prediction(
        InteractionEngine if interactions else ShapEngine,
        lambda ready, matrix, _: ready.explain(matrix, rounds).reshape(len(matrix), width),
        width,
        np.float32,
        most_rows=max(1, piece_bytes(_PIECE_BYTES) // (_COPIES * 4 * width)),
    )


def shaped(model: ModelContents, lines: Array, interactions: bool) -> Array:
    """Give the results of `explaining` their axes. One output gets none of its own."""
    shape = _row_shape(model.outputs, len(model.schema.features), interactions)
    return lines.reshape(len(lines), *(shape[1:] if model.outputs == 1 else shape))


def _row_shape(outputs: int, features: int, interactions: bool) -> tuple[int, ...]:
    return (outputs, features + 1, features + 1) if interactions else (outputs, features + 1)
