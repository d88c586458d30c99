"""The engine that scores through nvForest, the library behind FIL."""

import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treemill.device import CUDA, Array, Device
from treemill.errors import DeviceError
from treemill.train.model.engines import Engine
from treemill.train.model.forest import Forest
from treemill.train.model.treelite import load_checkpoint, pack_checkpoint

_KEPT_ROUND_RANGES = 4


def load_fil(data: bytes, device: Device, precision: str = "single") -> Any:
    """Load a Treelite checkpoint into nvForest on `device`."""
    try:
        import nvforest
    except ImportError as error:
        raise DeviceError(
            f"FIL needs nvForest, which fails to import ({error}); install treemill's 'fil' extra."
        ) from error
    where = "gpu" if device == CUDA else "cpu"
    with warnings.catch_warnings(), device.current():
        # nvForest stamps our version 4.0 checkpoint with the installed Treelite's version, and
        # its own, older copy of Treelite then warns of that stamp.
        warnings.filterwarnings("ignore", ".*originated from a newer Treelite version")
        return nvforest.load_from_treelite_model(
            load_checkpoint(data), device=where, precision=precision
        )


class FilEngine(Engine):
    """nvForest in single precision. It sums in its own order, so the last bits may differ."""

    default_device = "auto"

    def __init__(
        self, forest: Forest, base_scores: NDArray[np.float32], features: int, device: Device
    ) -> None:
        super().__init__(forest, base_scores, features, device)

        @lru_cache(_KEPT_ROUND_RANGES)
        def converted(first: int, last: int) -> Any:
            start = base_scores if first == 0 else np.zeros_like(base_scores)
            return load_fil(pack_checkpoint(forest.slice(first, last), start, features), device)

        self._converted = converted

    def score(self, matrix: Array, rounds: range) -> Array:
        scores: Array = self._converted(*self.trees(rounds)).predict(matrix)
        return scores
