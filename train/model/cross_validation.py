"""What a model keeps of the folds on which it was judged."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treemill.archive import Arrays
from treemill.train.model.forest import require

CROSS_VALIDATED = "cv"
"""The name under which `history` and `metrics` hold the folds' mean."""


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """`Model.cv`. An exported model has only the metrics, since the rest is about single rows."""

    metrics: dict[str, NDArray[np.float64]]
    """Each metric's value on each fold, after the model's number of rounds."""
    predictions: NDArray[np.float32] | None = None
    """For each training row in the source's order, what the fold that validated it predicts,
    offsets included. NaN where none did."""
    folds: NDArray[np.int16] | None = None
    """For each of those rows, that fold, counted from 0; or -1."""

    def __repr__(self) -> str:
        means = ", ".join(f"{name} {own.mean():.6g}" for name, own in self.metrics.items())
        return f"<CrossValidation: {means}>"

    def to_stored(self) -> tuple[dict[str, list[float]], Arrays]:
        """Return plain values and arrays."""
        arrays: dict[str, Any] = {"cv.predictions": self.predictions, "cv.folds": self.folds}
        metrics = {name: own.tolist() for name, own in self.metrics.items()}
        return metrics, arrays if self.predictions is not None else {}

    @classmethod
    def from_stored(cls, metrics: dict[str, list[float]], arrays: Arrays) -> Self:
        """Rebuild what `to_stored` gave."""
        predictions, folds = arrays.get("cv.predictions"), None
        if predictions is not None:
            folds = arrays["cv.folds"]
            types = predictions.dtype == np.float32 and folds.dtype == np.int16
            require(types and folds.shape == predictions.shape[:1], "the folds' rows do not fit")
        return cls(
            {name: np.array(own, float) for name, own in metrics.items()}, predictions, folds
        )
